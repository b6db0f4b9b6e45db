// Drawing shared by the movie and the strips. A view has `center` (in the table's units, relative to data.origin),
// `middle` (the same point in CSS pixels), `scale` and `plane` (an index into PLANES).
const PLANES = [[0, 1], [0, 2], [1, 2]];
const COLORS = { background: "#101316", focus: "#F0E442", related: "#56B4E9", alternative: "#FF9BD2", division: "#E69F00", doubt: "#FF7A33" };
const TRACK_COLORS = ["#56B4E9", "#E69F00", "#2BD1A3", "#E592C1", "#8C9EFF", "#D9D9D9"];
const MAX_CACHED_IMAGE_COUNT = 48;
const imageCache = new Map();

const getTrackColor = (row) => (isReal(row) ? TRACK_COLORS[track[row] % TRACK_COLORS.length] : "#9A9A9A");
const toScreen = (view, point) => point.map((value, n) => view.middle[n] + (value - view.center[n]) * view.scale);
const locateRow = (view, row) => toScreen(view, PLANES[view.plane].map((axis) => points[axis][row]));

// A promise of the decoded image, or of undefined if there is no `source`.
function loadImage(source) {
  if (!source) return Promise.resolve();
  const promise = imageCache.get(source) ?? new Promise((resolve) => {
    const image = createElement("img", { onload: () => resolve(image), src: source });
  });
  imageCache.delete(source);
  imageCache.set(source, promise);
  if (imageCache.size > MAX_CACHED_IMAGE_COUNT) imageCache.delete(imageCache.keys().next().value);
  return promise;
}

function prepareCanvas(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.lineJoin = "round";
  context.font = "12px system-ui, sans-serif";
  return context;
}

// The corners of the field of `frame` in the view's plane; undefined without images.
function getFieldCorners(view, frame) {
  return data.bounds[frame]?.map((corner) => PLANES[view.plane].map((axis) => corner[axis] - data.origin[axis]));
}

function drawField(context, view, frame, image) {
  const corners = getFieldCorners(view, frame);
  if (!corners) return;
  const [[left, top], [right, bottom]] = corners.map((corner) => toScreen(view, corner));
  if (image) context.drawImage(image, left, top, right - left, bottom - top);
  context.strokeStyle = "#59626B";
  context.lineWidth = 1;
  context.strokeRect(left, top, right - left, bottom - top);
}

function traceCircle(context, [x, y], size) {
  context.moveTo(x + size, y);
  context.arc(x, y, size, 0, 2 * Math.PI);
}

function tracePolyline(context, corners) {
  corners.forEach((corner, n) => context[n ? "lineTo" : "moveTo"](...corner));
}

// The mask's outline with those of the parts that it was split into, or a circle for a cell without a mask.
function traceCell(context, view, row) {
  const [x, y] = locateRow(view, row), { offsets, vertices, unit } = outlines[view.plane], factor = unit * view.scale;
  if (!(offsets[row + 1] > offsets[row])) return traceCircle(context, [x, y], Math.max(1, 0.6 * radius[row] * view.scale));
  for (const polygon of [row, ...partPolygons.get(row) ?? []]) {
    const [start, stop] = [offsets[polygon], offsets[polygon + 1]];
    for (let n = start; n <= stop && start < stop; n++) {
      const index = 2 * (n < stop ? n : start);
      context[n > start ? "lineTo" : "moveTo"](x + factor * vertices[index], y + factor * vertices[index + 1]);
    }
  }
}

// Stroke `trace(row)` for each row. Short paths render much faster than one long path.
function strokeRows(context, rows, color, lineWidth, trace, dash = []) {
  Object.assign(context, { strokeStyle: color, lineWidth });
  context.setLineDash(dash);
  for (let start = 0; start < rows.length; start += 200) {
    context.beginPath();
    rows.slice(start, start + 200).forEach((row) => trace(row));
    context.stroke();
  }
  context.setLineDash([]);
}

function drawLabel(context, text, [x, y], color) {
  Object.assign(context, { fillStyle: color, strokeStyle: "black", lineWidth: 3 });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

// Highlight, among `rows`, the cells of a decision and number its alternatives.
function drawDecision(context, view, rows, decision) {
  const trace = (row) => traceCell(context, view, row);
  const own = rows.filter((row) => isInLineOfDescent(row, decision.row));
  const related = rows.filter((row) => !own.includes(row) && decision.related_rows.some((other) => isInLineOfDescent(row, other)));
  strokeRows(context, related, COLORS.related, 2, trace);
  strokeRows(context, own, COLORS.focus, 2, trace);
  if (!own.length) { // The cell has no detection in this frame: mark its position in the decision's frame.
    strokeRows(context, [decision.row], COLORS.focus, 1, trace, [2, 4]);
  }
  context.save();
  Object.assign(context, { font: "bold 13px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
  for (const [key, , , row] of decision.choices.filter((choice) => rows.includes(choice[3]))) {
    strokeRows(context, [row], COLORS.alternative, 1.5, trace, [5, 2]);
    drawLabel(context, key, locateRow(view, row), COLORS.alternative);
  }
  context.restore();
}

// Round values about `spacing` apart between `low` and `high`.
function listTicks(low, high, spacing) {
  const decade = 10 ** Math.floor(Math.log10(spacing));
  const step = decade * [5, 2, 1].find((factor) => factor * decade <= spacing || factor === 1);
  return listRange(Math.ceil(low / step), Math.floor(high / step) + 1).map((n) => +(n * step).toPrecision(12));
}
