
// The views of one step. Each gives its nodes, and sets `state.locate`.
const CONTEXT = 3, STEP = 20;

function singleView(note) {
  const { node, row } = listing("before");
  state.locate = (_, index) => row(index);
  return [note, node];
}

function pairedRow({ left, right, same, anchored }) {
  const { before, after } = state.current.panes;
  return element("div", anchored ? "row anchored" : "row",
    ...lineCells("before", left, same ? "" : "removed", same ? undefined : after.lines[right]),
    ...lineCells("after", right, same ? "" : "added", same ? undefined : before.lines[left]));
}

const rowOf = (rows, key, index) => rows.findIndex((row) => row[key === "before" ? "left" : "right"] === index);

// A line of source stands beside the statement that it was made from, and otherwise alone.
function codegenView(entry) {
  const { before, after } = entry.panes, rows = [];
  if (after.parent !== "before") return [paneGrid(["before", "after"], { before: ["IR"], after: ["Source"] })];
  let next = 0;
  const aloneUntil = (end) => {
    while (next < end) rows.push({ left: next++, right: null, same: true });
  };
  after.lines.forEach((line, right) => {
    const origin = after.origins[right] ?? -1, leadsIn = /^ *(#|\/\/)/.test(line) && after.origins[right + 1] === origin;
    aloneUntil(origin);
    rows.push({ left: origin === next && !leadsIn ? next++ : null, right, same: true });
  });
  aloneUntil(before.lines.length);
  const { chunks, row } = lazyRows(rows.length, (i) => pairedRow(rows[i]));
  state.locate = (key, index) => row(rowOf(rows, key, index));
  return chunks;
}

function diffView(entry) {
  const { before, after } = entry.panes, rows = (entry.rows ??= alignLines(before.lines, after.lines, entry.anchors));
  const isWanted = rows.map((row) => !row.same || row.anchored || hasHit(before.lines[row.left]) || hasHit(after.lines[row.right]));
  const isShown = rows.map((_, i) => state.expanded || entry.revealed.has(i) ||
    isWanted.slice(Math.max(i - CONTEXT, 0), i + CONTEXT + 1).includes(true));
  const parts = [], runs = [];
  for (let start = 0, end; start < rows.length; start = end) {
    const first = start;
    for (end = first; end < rows.length && isShown[end] === isShown[first]; ) end++;
    if (isShown[first]) runs.push({ first, ...lazyRows(end - first, (i) => pairedRow(rows[first + i])) });
    parts.push(...(isShown[first] ? runs.at(-1).chunks : [gap(entry, first, end)]));
  }
  state.locate = (key, index) => {
    const at = rowOf(rows, key, index), run = runs.findLast(({ first }) => first <= at);
    if (isShown[at]) return run.row(at - run.first);
    reveal(entry, at - CONTEXT, at + CONTEXT + 1);
    return state.locate(key, index);
  };
  return parts;
}

function reveal(entry, from, to) {
  for (let i = from; i < to; i++) entry.revealed.add(i);
  drawView();
}

function gap(entry, first, end) {
  const opener = (label, from, to) => button("plain", () => reveal(entry, from, to), label);
  const steps = end - first > STEP ? [opener(`↓ ${STEP}`, first, first + STEP), opener(`↑ ${STEP}`, end - STEP, end)] : [];
  return element("div", "gap", opener(`Expand ${end - first} unchanged ${end - first > 1 ? "lines" : "line"}`, first, end), ...steps);
}

// The tree after a pass, with what the pass removed left in its place. A node with children can be folded.
function treeView(entry) {
  const { panes, folded } = entry, nodes = [], added = [];
  const node = (key, index, className) => ({ key, index, className, depth: panes[key].lines[index].search(/[^ │]|$/) });
  for (const { left, right, same } of (entry.rows ??= alignLines(panes.before.lines, panes.after.lines, []))) {
    if (same) nodes.push(...added.splice(0), node(entry.changed ? "after" : "before", right, ""));
    if (!same && left !== null) nodes.push(node("before", left, "removed"));
    if (!same && right !== null) added.push(node("after", right, "added"));
  }
  nodes.push(...added);
  const visible = [];
  nodes.forEach(({ depth }, i) => {
    const last = visible.at(-1);
    if (!folded.has(last) || depth <= nodes[last].depth) visible.push(i);
  });
  const { chunks, row } = lazyRows(visible.length, (at) => {
    const i = visible[at], { key, index, className, depth } = nodes[i];
    const fold = () => (folded.delete(i) || folded.add(i), drawView());
    const handle = nodes[i + 1]?.depth > depth ? button("plain fold", fold, folded.has(i) ? "▸" : "▾") : element("div");
    return element("div", "row", handle, ...lineCells(key, index, className));
  });
  state.locate = (key, index) => {
    if (folded.size) return folded.clear(), drawView(), state.locate(key, index);
    const pair = entry.rows[rowOf(entry.rows, key, index)], own = nodes.findIndex((each) => each.key === key && each.index === index);
    return row(own >= 0 ? own : nodes.findIndex((each) => each.index === pair.right && !each.className));
  };
  return [element("div", "tree", ...chunks)];
}

function explanationView({ explanation: { kernels, estimates, files } }) {
  const parts = [...kernels, ...estimates].flatMap(({ name, figures, remarks }) => [
    element("h3", "", name),
    element("div", "figures", ...figures.map(([label, value]) => element("div", "figure", element("b", "", value), label))),
    ...remarkRows(remarks),
  ]);
  for (const { path, lines } of files) {
    parts.push(element("h3", "", path));
    for (const line of lines) {
      const row = element("div", "row", element("div", "line-number", line.number || ""), codeCell(line.source, "", "python"));
      parts.push(element("div", "single", row), ...remarkRows(line.remarks));
    }
  }
  return parts;
}

// ---- Aligning two lines by hand ----

function pick(picking) {
  state.picking = picking;
  $("view").classList.toggle("aligning", Boolean(picking));
  $("align").ariaPressed = Boolean(picking);
  $("notice").textContent = picking ? "Click a line on each side to put them on one row. Esc undoes all alignments." : "";
}

function toggleAligning() {
  if (!$("align").hidden) pick(state.picking ? null : {});
}

function setAnchors(anchors) {
  Object.assign(state.current, { anchors, rows: null, revealed: new Set() });
  pick(null);
  drawView();
}

function pickLine(cell) {
  const { pane, line } = cell.dataset;
  $("view").querySelector(`.anchor[data-pane="${pane}"]`)?.classList.remove("anchor");
  cell.classList.add("anchor");
  const { before, after } = Object.assign(state.picking, { [pane]: Number(line) });
  if (before === undefined || after === undefined) return;
  const uncrossed = state.current.anchors.filter(([x, y]) => (x - before) * (y - after) > 0);
  setAnchors([...uncrossed, [before, after]].sort((p, q) => p[0] - q[0]));
}
