
// The report's data, as the entries of the list. report.py appends items with these keys:
//
//     title, folder                   the heading; the run's folder, if the script has an index
//     text, origins, places, python   the next text, the place of each of its lines, and the new places and Python lines
//     record                          a pass or a codegen step, whose sides are numbers of texts
//     codegen, listings, explanation  for the step with that index, its source, PTX and SASS, and the remarks
//     drawings                        with those, the plan of each kernel
//     profile, of                     a profile of the code of the step with the index `of`; the last one counts
//     error                           a failure outside any step
//     tree                            texts are trees, to be shown in one column
//
// An entry has panes by key. A pane has `lines`, and may have a `parent` pane and the index there of each line's origin.

const MARKS = { panes: "▥", changed: "●", unchanged: "○", failed: "✕", codegen: "◆", plan: "▤", explanation: "★" };
const linesOf = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);

function readItems() {
  return [...document.querySelectorAll('script[type="application/json"]')].flatMap((script) => {
    try {
      return [JSON.parse(script.textContent)];
    } catch {
      return []; // the process died while writing it
    }
  });
}

// The functions that the IR names, one after the other. `rows` has the file and the number of each line.
function pythonPane(items) {
  const files = new Map(), pane = { name: "Python", lines: [], rows: [], indices: new Map() };
  for (const [file, lines] of items.flatMap((item) => Object.entries(item.python ?? {}))) {
    files.set(file, { ...files.get(file), ...lines });
  }
  for (const [file, lines] of files) {
    const indent = Math.min(...Object.values(lines).filter(Boolean).map((line) => line.search(/\S/)));
    for (const [number, line] of Object.entries(lines)) {
      pane.indices.set(`${file}:${number}`, pane.lines.length);
      pane.rows.push({ file, number: Number(number) });
      pane.lines.push(line.slice(indent));
    }
  }
  return pane;
}

function listingPanes(listings) {
  const keys = ["final", "source", "ptx", "sass"];
  return Object.fromEntries(listings.map((listing, i) => [keys[i + 1], {
    ...listing, parent: keys[i], origins: listing.origins.map((line) => (line ? line - 1 : null)),
  }]));
}

function readTrace() {
  const items = readItems(), having = (key) => items.filter((item) => key in item), python = pythonPane(items);
  const places = having("places").flatMap((item) => item.places).map((place) => python.indices.get(place.join(":")));
  const texts = having("text").map(({ text, origins = [] }) => ({
    text, lines: linesOf(text), parent: "python", origins: origins.map((place) => places[place] ?? null),
  }));
  const records = new Map(having("record").map(({ record }) => [record.index, record]));
  const steps = [...records.values()].sort((a, b) => a.index - b.index).map((record) => ({
    ...record,
    id: String(record.index),
    kind: record.status in MARKS ? record.status : record.changed ? "changed" : "unchanged",
    panes: { python, before: texts[record.before_text], after: texts[record.after_text] },
    anchors: [],
    revealed: new Set(),
    folded: new Set(),
  }));
  for (const step of steps) step.shown = step.changed ? ["before", "after"] : ["before"];

  const first = [], last = [];
  having("codegen").forEach(({ codegen, listings, explanation, drawings }, n, all) => {
    const step = steps.find(({ index }) => index === codegen), suffix = n ? `-${n + 1}` : "";
    const panes = { python, final: step.panes.before, ...listingPanes(listings) };
    step.panes.after = { ...step.panes.after, ...panes.source, parent: "before" };
    first.push({
      id: `code${suffix}`, kind: "panes", name: "Side by side", panes, explanation,
      profile: having("profile").findLast(({ of }) => of === codegen)?.profile,
      description: "Click a line to see what it came from and what it became.",
      passes: steps.filter(({ index, kind }) => kind === "changed" && index < codegen && index > (all[n - 1]?.codegen ?? -1)),
    });
    showIr(first.at(-1), null);
    if (drawings.length) {
      first.push({
        id: `plan${suffix}`, kind: "plan", name: "The plan", drawings, panes: {}, shown: [],
        description: "The roles run beside each other. A bar marks the steps during which a unit may still be working.",
      });
    }
    last.push({ id: `explain${suffix}`, kind: "explanation", name: "What the compiler chose", explanation, panes: {}, shown: [] });
  });
  for (const { error } of having("error")) {
    last.push({ id: "error", kind: "failed", name: "The compile failed", error_msg: error, panes: {}, shown: [] });
  }
  return { ...Object.assign({}, ...having("title"), ...having("tree")), entries: [...first, ...steps, ...last] };
}

// Puts the IR after `pass` in the side-by-side view, or the IR that the source was made from.
function showIr(entry, pass) {
  const { final } = entry.panes;
  entry.pass = pass;
  entry.panes.ir = { name: "IR", ...(pass?.panes.after ?? { ...final, parent: "final", origins: final.lines.map((_, i) => i) }) };
  entry.shown = ["python", "ir", "source", "ptx", "sass"].filter((key) => key in entry.panes);
}

// A line and the lines that it came from, by pane. The index is null from where the trail ends.
function lineage(panes, key, index) {
  const found = new Map();
  for (; key; key = panes[key].parent) {
    found.set(key, index);
    index = panes[key].origins?.[index] ?? null;
  }
  return found;
}

// Two lines belong together if they came from one line in the latest stage that both came through.
function isRelated(panes, chosen, key, index) {
  const [stage, origin] = [...lineage(panes, key, index)].find(([each]) => chosen.has(each)) ?? [];
  return origin != null && chosen.get(stage) === origin;
}
