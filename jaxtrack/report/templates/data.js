// The lineage. Rows are sorted by frame, so frame k is the rows from starts[k] up to starts[k + 1].
const getElement = (name) => document.getElementById(name);
const data = JSON.parse(getElement("data").textContent);

function unpack(text, ArrayType) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return new ArrayType(bytes.buffer);
}

const { starts } = data;
const frameCount = data.titles.length;
const points = data.points.map((text) => unpack(text, Float32Array));
const [parentRow, track] = [data.parent, data.track].map((text) => unpack(text, Int32Array));
const [probability, radius, treeHeight] = [data.probability, data.radius, data.treeHeight].map((text) => unpack(text, Float32Array));
const cellId = unpack(data.id, BigInt64Array);
const statusCode = unpack(data.status, Uint8Array);
const outlines = data.outlines.map(({ offsets, vertices, unit }) => (
  { offsets: unpack(offsets, Int32Array), vertices: unpack(vertices, Int16Array), unit }
));
const frameOf = new Int32Array(parentRow.length);
for (let frame = 0; frame < frameCount; frame++) frameOf.fill(frame, starts[frame], starts[frame + 1]);
const childCount = new Int32Array(parentRow.length);
for (const row of parentRow) if (row >= 0) childCount[row]++;

const listRange = (start, stop) => Array.from({ length: stop - start }, (_, i) => start + i);
const partPolygons = Map.groupBy(listRange(parentRow.length, parentRow.length + data.partRows.length), (index) => data.partRows[index - parentRow.length]);
const listRows = (frame) => listRange(starts[frame], starts[frame + 1]);
const getStatus = (row) => data.statusNames[statusCode[row]];
const getTrackName = (row) => data.trackNames[track[row]];
const isReal = (row) => !Number.isNaN(treeHeight[row]);
const isDaughter = (row) => parentRow[row] >= 0 && childCount[parentRow[row]] > 1;

// The first and the last frame of the movie that contains `frame`.
function getMovieSpan(frame) {
  return [data.movies.indexOf(data.movies[frame]), data.movies.lastIndexOf(data.movies[frame])];
}

// Whether `row` is `other`, one of its ancestors, or one of its descendants.
function isInLineOfDescent(row, other) {
  let [early, late] = row < other ? [row, other] : [other, row];
  while (late > early) late = parentRow[late];
  return late === early;
}

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
