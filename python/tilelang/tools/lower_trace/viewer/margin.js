
// A profile in the margin of the Python pane, one role at a time. `Profile.to_dict` makes its data.

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const sumOf = (parts) => parts.reduce((sum, { share }) => sum + share, 0);

// A producer mostly waits for the others, so it says least.
function profiledRole({ profile }) {
  if (!profile?.roles.length || state.hidden.has("profile")) return null;
  return (profile.chosen ??= profile.roles.find(({ name }) => !name.includes("producer, ")) ?? profile.roles[0]);
}

function swatch(colour, width) {
  const node = element("i");
  Object.assign(node.style, { background: colour, width });
  return node;
}

// The longest line fills the margin.
function marginCell(role, file, number) {
  const parts = role.lines.find((line) => line.file === file && line.line === number)?.parts;
  if (!parts) return element("div", "margin");
  const longest = Math.max(...role.lines.map((line) => sumOf(line.parts)));
  const bar = element("span", "bar", ...parts.map(({ share, colour }) => swatch(colour, percent(share / longest))));
  const title = parts.map(({ share, words }) => `${percent(share)} ${words}`).join("\n");
  return Object.assign(element("div", "margin", percent(sumOf(parts)), bar), { title });
}

function profileLegend({ headings }, role) {
  const parts = role.parts.map(({ share, words, colour }) => element("span", "", swatch(colour, "9px"), ` ${percent(share)} ${words}`));
  return element("div", "legend", ...headings.map((text) => element("div", "", text)), ...parts);
}

function roleChooser({ profile }, chosen) {
  const chooser = element("select", "", ...profile.roles.map((role, i) => new Option(role.name, i, false, role === chosen)));
  chooser.ariaLabel = "The role whose profile is shown";
  chooser.onchange = () => {
    profile.chosen = profile.roles[chooser.value];
    drawView();
    followChoice();
  };
  return chooser;
}
