
// The drawing of the plan: the rings, and a column of steps for each role. engine/drawings.py makes its data.

const ringHue = (ring) => (200 + ring * 137) % 360;

function ringChip(rings, ring, isShort) {
  const { tiles } = rings[ring], all = tiles.join(", ");
  const chip = Object.assign(element("span", "ring-chip", isShort && all.length > 16 && tiles[1] ? `${tiles[0]}, …` : all), { title: all });
  chip.style.setProperty("--hue", ringHue(ring));
  return chip;
}

function roleName(role, roles) {
  if (roles.length === 1) return "All threads";
  const does = ({ rows }, kind) => rows.some((row) => row.kind === kind), hasProducer = roles.some((each) => does(each, "slot"));
  const kindOf = (each) => (does(each, "slot") && !does(each, "mma") ? "Producer" : hasProducer && does(each, "load") ? "Consumer" : "Role");
  const alike = roles.filter((each) => kindOf(each) === kindOf(role));
  return alike.length > 1 ? `${kindOf(role)} ${alike.indexOf(role) + 1}` : kindOf(role);
}

function ringCard({ rings, roles }, ring) {
  const { slots } = rings[ring];
  const having = (test) => roles.filter(({ rows }) => rows.some((row) => row.ring === ring && test(row))).map((role) => roleName(role, roles));
  const boxes = Array.from({ length: Math.min(slots, 16) }, () => element("i"));
  const card = element("div", "ring",
    element("div", "", ringChip(rings, ring), ` ${slots} ${slots === 1 ? "slot" : "slots"}`),
    element("div", "flow", having((row) => row.kind === "work" && row.text.startsWith("start")).join(", "), " → ",
      element("span", "slots", ...boxes), " → ", having((row) => row.kind === "load").join(", ")));
  card.style.setProperty("--hue", ringHue(ring));
  return card;
}

function showPythonLine(entry, { file, number }) {
  location.hash = new URLSearchParams({ step: entry.id.replace("plan", "code"), pane: "python", line: number, file: file.replace(/.*\//, "") });
}

function planRow(entry, rings, units, row) {
  const loops = Array.from({ length: row.depth }, () => element("i", "in-loop"));
  const label = element("div", `step ${row.kind}`, element("b", "", row.text), ...(row.ring < 0 ? [] : [ringChip(rings, row.ring, true)]));
  const lines = row.lines.map((line) => Object.assign(
    button("plain source", () => showPythonLine(entry, line), element("small", "", line.number), line.source), { title: line.source }));
  const lanes = units.map((unit) => element("div", row.in_flight.includes(unit) ? "lane busy" : "lane"));
  lanes.forEach((lane, i) => (lane.dataset.unit = units[i]));
  return element("div", "plan-row", element("div", "loops", ...loops, label), element("div", "sources", ...lines), ...lanes);
}

function roleColumn(entry, { rings, roles }, role) {
  const units = [...new Set(role.rows.flatMap((row) => row.in_flight))].sort();
  const branch = role.branch && `${role.is_taken ? "" : "the else of "}line ${role.branch.number}: ${role.branch.source}`;
  const title = element("div", "role-name", element("b", "", roleName(role, roles)), element("small", "", branch ?? ""));
  const head = element("div", "plan-row head", title, ...units.map((unit) => element("div", "unit", unit)));
  const column = element("section", "role", head, ...role.rows.map((row) => planRow(entry, rings, units, row)));
  column.style.gridTemplateColumns = `max-content minmax(0, 1fr) ${"max-content ".repeat(units.length)}`;
  return column;
}

function planView(entry) {
  return entry.drawings.flatMap((drawing) => [
    element("h3", "", `line ${drawing.kernel.number}: ${drawing.kernel.source}`),
    element("div", "figures", ...drawing.rings.map((_, ring) => ringCard(drawing, ring))),
    element("div", "roles", ...drawing.roles.map((role) => roleColumn(entry, drawing, role))),
  ]);
}
