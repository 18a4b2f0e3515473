
// Search for plain text, in any case, through every entry.

function setQuery(query) {
  state.query = query;
  state.pattern = query ? new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "gi") : null;
  state.hitLines = new Map();
  $("found").textContent = "";
}

const hasHit = (line) => Boolean(state.pattern && line) && line.search(state.pattern) >= 0;
const hitsIn = (line) => (state.pattern ? [...line.matchAll(state.pattern)].map(({ index }) => index) : []);

// The parts of a token that starts at `offset` of its line.
function markHits(token, offset, hits) {
  const parts = [];
  let done = 0;
  for (const hit of hits) {
    const start = Math.max(hit - offset, 0), end = Math.min(hit + state.query.length - offset, token.length);
    if (start >= end) continue;
    parts.push(token.slice(done, start), element("span", "hit", token.slice(start, end)));
    done = end;
  }
  return [...parts, token.slice(done)];
}

// Passes share their texts, so each is searched once.
function linesWithHits({ lines }) {
  if (!state.hitLines.has(lines)) state.hitLines.set(lines, [...lines.keys()].filter((i) => hasHit(lines[i])));
  return state.hitLines.get(lines);
}

// A pass that changed nothing has no hits of its own, but for the first, which shows the input.
function hitsOf(entry) {
  const keys = entry.kind === "unchanged" && entry.index > 0 ? [] : entry.shown;
  return keys.flatMap((key) => linesWithHits(entry.panes[key]).map((index) => [key, index]));
}

const matchesQuery = (entry) => !state.query || hasHit(entry.name) || hasHit(entry.description) || hitsOf(entry).length > 0;

// For a pass, the lines before and after it, which shows where a word comes and goes.
function hitCount(entry) {
  const counts = entry.kind === "changed" ? entry.shown.map((key) => linesWithHits(entry.panes[key]).length) : [hitsOf(entry).length];
  return element("span", counts[0] === counts.at(-1) ? "count" : "count hit", [...new Set(counts)].join(" → "));
}

function goToHit(by) {
  const all = state.entries.filter(isListed).flatMap((entry) => hitsOf(entry).map((hit) => [entry, ...hit]));
  if (!all.length) return;
  const [key, index] = state.chosen?.entries().next().value ?? [];
  const at = all.findIndex((hit) => hit[0] === state.current && hit[1] === key && hit[2] === index);
  const next = at < 0 ? Math.max(all.findIndex(([entry]) => entry === state.current), 0) : (at + by + all.length) % all.length;
  const [entry, ...line] = all[next];
  if (entry !== state.current) select(entry);
  goToLine(...line);
  $("found").textContent = `${next + 1} of ${all.length}`;
}
