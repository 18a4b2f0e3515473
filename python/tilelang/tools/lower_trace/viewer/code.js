
// Lines of code on the page. Text from the trace only ever reaches it as text nodes.
const CHUNK = 100, ROW_HEIGHT = 19;
const KEYWORDS = new Set(
  ("func let alloc if else for while unrolled pipelined vectorized parallel kernel with view at eval true false def in as " +
    "return const static inline extern struct template using asm volatile break continue PrimFunc").split(" "),
);
const TYPES = /^(u?int\d*(_t)?|b?float\d*\w*|bool|handle|void|char|unsigned|double|global|shared|fragment|local)$/;
const TOKENS = /\/\/.*|"(?:\\.|[^"\\])*"|[A-Za-z_][\w#]*|\d[\w.]*|\s+|./gs;
const PYTHON_TOKENS = /#.*|"(?:\\.|[^"\\])*"|[A-Za-z_]\w*|\d[\w.]*|\s+|./gs;
const ASSEMBLY_TOKENS = /\/\*.*?\*\/|[%$@.]?!?[%A-Za-z_][\w$]*(?:(?:\.|::)\w+)*|\d\w*|\s+|./gs;

// `chosen` is the lineage of the line that was clicked, and `locate(key, index)` gives a line's cell in the view.
const state = { current: null, phase: null, filter: null, query: "", chosen: null, locate: null, hidden: new Set() };
const $ = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function button(className, onClick, ...children) {
  return Object.assign(element("button", className, ...children), { onclick: onClick });
}

const message = (text, className = "") => element("div", `message ${className}`, text);

function tokenClass(token, next, key) {
  if ((key === "python" ? /^#/ : /^(\/[/*]|│)/).test(token)) return "comment";
  if (token.length > 1 && token[0] === '"') return "string";
  if (/^\d/.test(token)) return "number";
  if (key === "ptx" || key === "sass") return /^(%|U?[RP][\dZT])/.test(token) ? "type" : /^[.A-Za-z]\w/.test(token) ? "call" : "";
  if (KEYWORDS.has(token)) return "keyword";
  if (TYPES.test(token)) return "type";
  return next === "(" && /^\w/.test(token) ? "call" : "";
}

// `other` is the line across from this one, if their differing words are to be marked.
function codeCell(line, className, key, other) {
  const pattern = { python: PYTHON_TOKENS, ptx: ASSEMBLY_TOKENS, sass: ASSEMBLY_TOKENS }[key] ?? TOKENS;
  const tokens = line.match(pattern) ?? [], cell = element("div", `code ${className}`), hits = hitsIn(line);
  const kept = other === undefined ? null : new Set(matches(tokens, other.match(pattern) ?? []).map(([i]) => i));
  const isAlike = kept && kept.size * 3 >= Math.min(tokens.length, other.length / 3);
  let mark = null, offset = 0;
  tokens.forEach((token, i) => {
    const differs = isAlike && !kept.has(i) && (i > 0 || token.trim());
    mark = differs ? mark ?? cell.appendChild(element("mark")) : null;
    const name = tokenClass(token, tokens[i + 1], key), parts = markHits(token, offset, hits);
    (mark ?? cell).append(...(name ? [element("span", name, ...parts)] : parts));
    offset += token.length;
  });
  // A long line wraps under its own start.
  const indent = Math.min(line.search(/[^\s│]|$/), 40) + 2;
  cell.style.cssText = `padding-left:${indent + 1}ch;text-indent:-${indent}ch`;
  return cell;
}

const lineNumber = (key, index) => state.current.panes[key].rows?.[index].number ?? index + 1;

// The number and the code of a line of the current entry. Lines from one line of Python have one colour.
function lineCells(key, index, className = "", other = undefined) {
  if (index === null) return [element("div", "absent"), element("div", "absent")];
  const { panes } = state.current, origin = lineage(panes, key, index).get("python");
  const cells = [element("div", `line-number ${className}`, lineNumber(key, index)), codeCell(panes[key].lines[index], className, key, other)];
  for (const cell of cells) {
    Object.assign(cell.dataset, { pane: key, line: index });
    if (origin != null && (key !== "python" || state.used.has(origin))) cell.style.setProperty("--hue", (origin * 137) % 360);
    light(cell);
  }
  return cells;
}

function light(cell) {
  const { pane } = cell.dataset, index = Number(cell.dataset.line), { chosen } = state;
  cell.classList.toggle("lit", Boolean(chosen) && isRelated(state.current.panes, chosen, pane, index));
  cell.classList.toggle("chosen", chosen?.keys().next().value === pane && chosen.get(pane) === index);
}

// Rows are made a chunk at a time as they come near the window, so that a long text opens at once.
function lazyRows(count, makeRow) {
  const chunks = [];
  const fill = (n) => {
    const size = Math.min(CHUNK, count - n * CHUNK);
    if (!chunks[n].firstChild) chunks[n].append(...Array.from({ length: size }, (_, i) => makeRow(n * CHUNK + i)));
    return chunks[n];
  };
  const observer = new IntersectionObserver((seen) => {
    for (const { target, isIntersecting } of seen) if (isIntersecting) fill(chunks.indexOf(target));
  }, { scrollMargin: "1500px" });
  for (let first = 0; first < count; first += CHUNK) {
    const chunk = chunks[chunks.push(element("div", "chunk")) - 1];
    chunk.style.minHeight = `${Math.min(CHUNK, count - first) * ROW_HEIGHT}px`;
    observer.observe(chunk);
  }
  if (count) fill(0);
  return { chunks, row: (i) => fill(Math.floor(i / CHUNK)).children[i % CHUNK] };
}

function listing(key) {
  const rows = lazyRows(state.current.panes[key]?.lines.length ?? 0, (i) => element("div", "row", ...lineCells(key, i)));
  return { node: element("div", "single", ...rows.chunks), row: rows.row };
}

function remarkRows(remarks) {
  return remarks.map(({ topic, text, declined }) =>
    element("div", declined ? "remark declined" : "remark", element("b", "", topic), " ", text));
}
