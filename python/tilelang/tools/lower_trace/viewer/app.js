
// The list of entries, the chosen line, links and keys.

// Storage may be refused to a page opened from a file.
function remembered(key, value) {
  try {
    if (value !== undefined) localStorage.setItem(`lower-trace-${key}`, value);
    return localStorage.getItem(`lower-trace-${key}`);
  } catch {
    return null;
  }
}

// ---- The list ----

const isListed = (entry) =>
  (!state.phase || entry.phase === state.phase) && (!state.filter || entry.kind === state.filter) && matchesQuery(entry);
const duration = (seconds) => (seconds == null ? "" : `${(seconds * 1e3).toFixed(seconds < 0.1 ? 2 : 0)} ms`);

function counts(entry) {
  if (state.query) return [hitCount(entry)];
  if (!entry.add_lines && !entry.del_lines) return [];
  return [element("span", "count plus", `+${entry.add_lines}`), element("span", "count minus", `−${entry.del_lines}`)];
}

function listRow(entry, longest) {
  const index = element("span", "index", entry.index >= 0 ? String(entry.index).padStart(2, "0") : "");
  const time = element("span", "count time", duration(entry.seconds));
  index.style.marginLeft = `${entry.depth ?? 0}em`;
  time.style.setProperty("--share", `${(100 * (entry.seconds ?? 0)) / longest}%`);
  entry.node = button(`pass plain ${entry.kind}`, () => select(entry), element("span", "mark", MARKS[entry.kind]),
    index, element("span", "name", entry.name), ...counts(entry), ...(entry.seconds == null ? [] : [time]));
  return Object.assign(entry.node, { ariaCurrent: entry === state.current, title: entry.description || entry.name });
}

function drawList() {
  const narrow = (key, value) => () => {
    state[key] = state[key] === value ? null : value;
    drawList();
    if (!state.current || !isListed(state.current)) select(state.entries.find(isListed));
  };
  const phases = [null, ...new Set(state.entries.map((entry) => entry.phase).filter(Boolean))];
  $("phases").hidden = phases.length < 3;
  $("phases").replaceChildren(...phases.map((phase) =>
    Object.assign(button("", narrow("phase", phase), phase ?? "all"), { role: "tab", ariaSelected: state.phase === phase })));
  $("filters").replaceChildren(...["changed", "failed", "codegen"].map((kind) => {
    const count = state.entries.filter((entry) => entry.kind === kind).length;
    const badge = button(kind, narrow("filter", kind), element("span", "mark", MARKS[kind]), ` ${count} ${kind}`);
    return Object.assign(badge, { ariaPressed: state.filter === kind, disabled: !count });
  }));
  const longest = Math.max(...state.entries.map((entry) => entry.seconds ?? 0));
  $("passes").replaceChildren(...state.entries.filter(isListed).map((entry) => listRow(entry, longest)));
}

function select(entry) {
  if (state.current?.node) state.current.node.ariaCurrent = false;
  Object.assign(state, { current: entry, chosen: null });
  if (entry) entry.node.ariaCurrent = true;
  entry?.node.scrollIntoView({ block: "nearest" });
  pick(null);
  $("view").replaceChildren();
  drawView();
  history.replaceState(null, "", address());
}

function move(by) {
  const listed = state.entries.filter(isListed), next = listed[listed.indexOf(state.current) + by];
  if (next) select(next);
}

function onSearch() {
  setQuery($("search").value);
  drawList();
  if (state.current && isListed(state.current)) drawView();
  else select(state.entries.find(isListed));
}

// ---- The view ----

function drawView() {
  const entry = state.current, scrollers = () => [$("view"), ...$("view").querySelectorAll(".scroller")];
  const positions = new Map(scrollers().map((box) => [box.dataset.key, [box.scrollLeft, box.scrollTop]]));
  $("heading").replaceChildren(entry?.name ?? "", element("small", "", [entry?.phase, duration(entry?.seconds)].filter(Boolean).join(" · ")));
  $("description").textContent = entry?.description ?? "";
  $("toggles").replaceChildren();
  $("expand").hidden = $("align").hidden = entry?.kind !== "changed" || Boolean(state.tree);
  for (const key of ["before", "after"]) $(`copy-${key}`).hidden = !entry?.panes[key]?.text;
  $("expand").ariaPressed = Boolean(state.expanded);
  state.used = new Set(Object.values(entry?.panes ?? {}).flatMap((pane) => (pane.parent === "python" ? pane.origins : [])));
  const views = {
    panes: sideBySideView,
    changed: state.tree ? treeView : diffView,
    unchanged: state.tree ? treeView : () => singleView(message("This pass changed nothing.")),
    codegen: codegenView,
    failed: () => singleView(message(entry.error_msg, "error")),
    plan: planView,
    explanation: explanationView,
  };
  $("view").replaceChildren(...(entry ? views[entry.kind](entry) : [message("No pass matches.")]));
  for (const box of scrollers()) box.scrollTo(...(positions.get(box.dataset.key) ?? [0, box.dataset.top ?? 0]));
}

// Lights a line and those that belong with it, or nothing if `index` is null.
function choose(key, index) {
  const { panes } = state.current;
  state.chosen = index === null ? null : lineage(panes, key, index);
  $("view").querySelectorAll("[data-line]").forEach(light);
  followChoice();
  const origin = state.chosen?.get("python") ?? null, place = panes.python?.rows[origin];
  $("notice").textContent = place ? `${place.file.replace(/.*\//, "")}:${place.number}  ${panes.python.lines[origin].trim()}` : "";
  history.replaceState(null, "", address());
}

function goToLine(key, index) {
  bringIntoView(state.locate(key, index));
  choose(key, index);
}

function onCodeClick(event) {
  const cell = event.target.closest("[data-line]");
  if (!cell || !getSelection().isCollapsed) return;
  if (state.picking) pickLine(cell);
  else choose(cell.dataset.pane, cell.classList.contains("chosen") ? null : Number(cell.dataset.line));
}

// ---- Links: #step=12&pane=after&line=40 ----

function address() {
  const entry = state.current, [pane, index] = state.chosen?.entries().next().value ?? [];
  const fields = { step: entry?.id, ir: entry?.pass?.id, pane, line: pane && lineNumber(pane, index) };
  // Python lines have the numbers of their files, of which there may be several.
  if (pane === "python") fields.file = entry.panes.python.rows[index].file.replace(/.*\//, "");
  return `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== undefined))}`;
}

function openAddress() {
  const { step, ir, pane, line, file = "" } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const withKind = (kind) => state.entries.findLast((entry) => entry.kind === kind);
  const entry = state.entries.find(({ id, name }) => id === step || name === step) ??
    withKind("failed") ?? withKind("panes") ?? state.entries.find(({ kind }) => kind === "changed") ?? state.entries[0];
  Object.assign(state, { phase: null, filter: null });
  setQuery(($("search").value = ""));
  drawList();
  if (entry?.passes) showIr(entry, entry.passes.find(({ id }) => id === ir) ?? null);
  select(entry);
  if (!entry?.shown.includes(pane)) return;
  const { lines, rows } = entry.panes[pane];
  const index = lines.findIndex((_, i) => lineNumber(pane, i) === Number(line) && (rows?.[i].file.endsWith(file) ?? true));
  if (index >= 0) goToLine(pane, index);
}

// The script's report.html stands for its newest run, so links are made to the run's own file.
const scriptFolder = () => new URL(location.pathname.endsWith(`/${state.folder}report.html`) ? "../.." : ".", location);
const lastingLink = () => new URL(`${state.folder ? `${scriptFolder()}${state.folder}report.html` : ""}${address()}`, location).href;

// ---- Actions ----

function toggleExpanded() {
  state.expanded = !state.expanded;
  state.current?.revealed?.clear();
  drawView();
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    const area = document.body.appendChild(element("textarea", "", text));
    area.select();
    document.execCommand("copy");
    area.remove();
  }
  $("notice").textContent = "Copied.";
}

function undo() {
  if (state.current?.kind === "changed") setAnchors([]);
  if (state.current) choose(null, null);
}

function endSearch() {
  $("search").value = "";
  $("search").blur();
  onSearch();
}

function onKey(event) {
  const actions = event.target === $("search")
    ? { Enter: () => goToHit(event.shiftKey ? -1 : 1), Escape: endSearch }
    : { j: () => move(1), k: () => move(-1), E: toggleExpanded, F7: toggleAligning, Escape: undo, "/": () => $("search").select() };
  const action = actions[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

const root = document.documentElement;
root.dataset.theme = remembered("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

addEventListener("DOMContentLoaded", () => {
  $("theme").onclick = () => remembered("theme", (root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark"));
  $("toggle-list").onclick = () => ($("splitter").hidden = $("sidebar").hidden = !$("sidebar").hidden);
  $("splitter").onpointerdown = (event) => {
    event.preventDefault();
    $("splitter").setPointerCapture(event.pointerId);
  };
  $("splitter").onpointermove = ({ pointerId, clientX }) => {
    if (!$("splitter").hasPointerCapture(pointerId)) return;
    $("sidebar").style.width = `${Math.min(Math.max(clientX, 160), innerWidth * 0.7)}px`;
  };
  $("expand").onclick = toggleExpanded;
  $("align").onclick = toggleAligning;
  for (const key of ["before", "after"]) $(`copy-${key}`).onclick = () => copy(state.current.panes[key].text);
  $("copy-link").onclick = () => copy(lastingLink());
  $("search").oninput = onSearch;
  $("view").onclick = onCodeClick;
  addEventListener("keydown", onKey);
  addEventListener("hashchange", openAddress);

  Object.assign(state, readTrace());
  // Remarks under the lines would push a profile's figures apart. Their marks in the margin stay.
  if (state.entries.some(({ profile }) => profile)) state.hidden.add("remarks");
  if (state.tree) $("product").textContent = "Pass browser";
  $("title").textContent = state.title;
  document.title = `${$("product").textContent}: ${state.title}`;
  Object.assign($("index"), { hidden: !state.folder, href: `${scriptFolder()}index.html` });
  openAddress();
});
