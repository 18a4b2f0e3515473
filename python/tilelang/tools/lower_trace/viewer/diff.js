"use strict";

// The pairs [i, j], in order, at which a[i] === b[j] in a common subsequence. Items that occur once on each side are
// matched first, which is quick and keeps blocks together; what lies between them is small enough for the exact method.
function matches(a, b) {
  const pairs = [];
  const solve = (i, iEnd, j, jEnd) => {
    while (i < iEnd && j < jEnd && a[i] === b[j]) pairs.push([i++, j++]);
    let tail = 0;
    while (i < iEnd - tail && j < jEnd - tail && a[iEnd - tail - 1] === b[jEnd - tail - 1]) tail++;
    iEnd -= tail;
    jEnd -= tail;
    if ((iEnd - i) * (jEnd - j) <= 250000) {
      exactMatches(a, b, i, iEnd, j, jEnd, pairs);
    } else {
      const anchors = uniqueMatches(a, b, i, iEnd, j, jEnd);
      for (const [x, y] of anchors) {
        solve(i, x, j, y);
        pairs.push([x, y]);
        [i, j] = [x + 1, y + 1];
      }
      if (anchors.length) solve(i, iEnd, j, jEnd);
    }
    for (let k = 0; k < tail; k++) pairs.push([iEnd + k, jEnd + k]);
  };
  solve(0, a.length, 0, b.length);
  return pairs;
}

function exactMatches(a, b, i0, iEnd, j0, jEnd, pairs) {
  const rows = iEnd - i0, columns = jEnd - j0, pitch = columns + 1;
  if (!rows || !columns) return;
  const longest = new Uint16Array((rows + 1) * pitch);
  for (let i = rows - 1; i >= 0; i--) {
    for (let j = columns - 1, at = i * pitch + j; j >= 0; j--, at--) {
      longest[at] = a[i0 + i] === b[j0 + j] ? longest[at + pitch + 1] + 1 : Math.max(longest[at + pitch], longest[at + 1]);
    }
  }
  for (let i = 0, j = 0; i < rows && j < columns; ) {
    if (a[i0 + i] === b[j0 + j]) pairs.push([i0 + i++, j0 + j++]);
    else if (longest[(i + 1) * pitch + j] >= longest[i * pitch + j + 1]) i++;
    else j++;
  }
}

// The longest run, rising on both sides, of the items that occur once on each.
function uniqueMatches(a, b, i0, iEnd, j0, jEnd) {
  const places = (items, from, to) => {
    const found = new Map();
    for (let i = from; i < to; i++) found.set(items[i], found.has(items[i]) ? -1 : i);
    return found;
  };
  const inB = places(b, j0, jEnd), piles = [];
  for (const [item, i] of places(a, i0, iEnd)) {
    const j = inB.get(item) ?? -1;
    if (i < 0 || j < 0) continue;
    let low = 0;
    for (let high = piles.length; low < high; ) {
      const middle = (low + high) >> 1;
      if (piles[middle].j < j) low = middle + 1;
      else high = middle;
    }
    piles[low] = { i, j, previous: piles[low - 1] };
  }
  const run = [];
  for (let link = piles.at(-1); link; link = link.previous) run.push([link.i, link.j]);
  return run.reverse();
}

// Rows {left, right, same} of a side-by-side view; a side is a line's index, or null. Indentation does not count, so
// a block that moved under a new branch still lines up. Each of `anchors` puts two lines on one row.
function alignLines(before, after, anchors) {
  const bare = (line) => line.replace(/^[\s│]+/, "").trimEnd(), a = before.map(bare), b = after.map(bare), rows = [];
  let i = 0, j = 0;
  const differUntil = (x, y) => {
    while (i < x || j < y) rows.push({ left: i < x ? i++ : null, right: j < y ? j++ : null, same: false });
  };
  const pairUp = (x, y, anchored) => {
    differUntil(x, y);
    rows.push({ left: i++, right: j++, same: a[x] === b[y], anchored });
  };
  // Among lines that differ, those that start alike are probably one statement before and after.
  const opening = (line) => line.match(/^(?:let |alloc )?[\w#]*/)[0] || line;
  const pairAlike = (x, y) => {
    const [i0, j0] = [i, j];
    for (const [p, q] of matches(a.slice(i, x).map(opening), b.slice(j, y).map(opening))) pairUp(i0 + p, j0 + q, false);
    differUntil(x, y);
  };
  for (const [x, y] of [...anchors, [a.length, b.length]]) {
    const [i0, j0] = [i, j];
    for (const [p, q] of matches(a.slice(i, x), b.slice(j, y))) {
      if (i < i0 + p || j < j0 + q) pairAlike(i0 + p, j0 + q);
      pairUp(i0 + p, j0 + q, false);
    }
    pairAlike(x, y);
    if (x < a.length) pairUp(x, y, true);
  }
  return rows;
}
