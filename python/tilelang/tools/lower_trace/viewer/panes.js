
// Texts side by side, each with a scroll bar of its own.

function pythonListing(entry) {
  const { panes: { python }, explanation, profile } = entry, role = profiledRole(entry);
  const remarks = new Map(explanation.files.flatMap(({ path, lines }) => lines.map((line) => [`${path}:${line.number}`, line.remarks])));
  const node = role ? element("div", "single profiled", profileLegend(profile, role)) : element("div", "single"), rows = [];
  python.rows.forEach(({ file, number }, i) => {
    const previous = python.rows[i - 1], own = remarks.get(`${file}:${number}`) ?? [];
    if (previous?.file !== file) node.append(Object.assign(element("h3", "", file.replace(/.*\//, "")), { title: file }));
    else if (previous.number !== number - 1) node.append(element("h3", "", "⋯"));
    const row = (rows[i] = element("div", "row", ...lineCells("python", i)));
    if (role) row.firstChild.after(marginCell(role, file, number));
    if (own.length) {
      row.firstChild.dataset.remark = own.some((remark) => remark.declined) ? "▲" : "●";
      row.firstChild.title = own.map(({ topic, text }) => `${topic}: ${text}`).join("\n");
    }
    node.append(row, ...(state.hidden.has("remarks") ? [] : remarkRows(own)));
  });
  return { node, row: (i) => rows[i] };
}

function relatedLines(key) {
  const { panes } = state.current;
  return state.chosen ? [...panes[key].lines.keys()].filter((i) => isRelated(panes, state.chosen, key, i)) : [];
}

// Scrolls only up and down, and only if the row is out of sight.
function bringIntoView(row) {
  const box = row.closest(".scroller, #view"), outer = box.getBoundingClientRect(), inner = row.getBoundingClientRect();
  if (inner.top < outer.top || inner.bottom > outer.bottom - ROW_HEIGHT) box.scrollTop += inner.top - outer.top - outer.height / 4;
}

// Each header counts its lit lines. A click on the count goes to the next run of them.
function followChoice() {
  for (const counter of $("view").querySelectorAll(".related")) {
    const { key } = counter.dataset, lines = relatedLines(key), starts = lines.filter((line, i) => lines[i - 1] !== line - 1);
    let at = 0;
    counter.hidden = !state.chosen;
    counter.textContent = `${lines.length} ${lines.length === 1 ? "line" : "lines"}${starts.length > 1 ? " ↓" : ""}`;
    counter.disabled = !lines.length;
    counter.onclick = () => bringIntoView(state.locate(key, starts[++at % starts.length]));
    if (lines.length && state.chosen.keys().next().value !== key) bringIntoView(state.locate(key, lines[0]));
  }
}

function paneGrid(keys, headers) {
  const entry = state.current, listings = {};
  const sections = keys.map((key) => {
    const { lines, problem } = entry.panes[key], { node } = (listings[key] = key === "python" ? pythonListing(entry) : listing(key));
    if (key !== "python") node.style.minWidth = `${lines.reduce((most, line) => Math.max(most, line.length), 0) + 12}ch`;
    const counter = Object.assign(element("button", "related"), { hidden: true, title: "Go to the next lit lines" });
    const scroller = element("div", "scroller", ...(problem ? [message(problem, "problem")] : []), node);
    const section = element("section", "pane", element("h4", "", ...headers[key], counter), scroller);
    // Source and assembly begin with helpers and declarations, which no line of Python has made.
    if (key === "source" || key === "ptx") scroller.dataset.top = Math.max(entry.panes[key].origins.findIndex((at) => at !== null) - 2, 0) * ROW_HEIGHT;
    section.dataset.key = counter.dataset.key = scroller.dataset.key = key;
    return section;
  });
  state.locate = (key, index) => {
    if (key in listings) return listings[key].row(index);
    return state.hidden.delete(key), drawView(), state.locate(key, index);
  };
  const grid = element("div", "panes", ...sections);
  grid.dataset.count = keys.length;
  return grid;
}

function passChooser(entry) {
  const options = entry.passes.map((pass) => new Option(`after ${pass.index} ${pass.name}`, pass.id, false, pass === entry.pass));
  const chooser = element("select", "", ...options, new Option("after all passes", "", false, !entry.pass));
  chooser.ariaLabel = "The pass whose IR is shown";
  chooser.onchange = () => {
    const origin = state.chosen?.get("python") ?? null;
    showIr(entry, entry.passes.find((pass) => pass.id === chooser.value) ?? null);
    state.chosen = null;
    drawView();
    choose("python", origin);
  };
  return chooser;
}

function sideBySideView(entry) {
  const toggle = (key, name) => Object.assign(button("", () => {
    state.hidden.delete(key) || state.hidden.add(key);
    drawView();
    followChoice();
  }, name), { ariaPressed: !state.hidden.has(key) });
  $("toggles").replaceChildren(...entry.shown.map((key) => toggle(key, entry.panes[key].name)), toggle("remarks", "Remarks"),
    ...(entry.profile ? [toggle("profile", "Profile")] : []));
  const headers = Object.fromEntries(entry.shown.map((key) => [key, [entry.panes[key].name]]));
  if (profiledRole(entry)) headers.python.push(roleChooser(entry, profiledRole(entry)));
  headers.ir.push(passChooser(entry));
  return [paneGrid(entry.shown.filter((key) => !state.hidden.has(key)), headers)];
}
