// The movie: images, outlines and tails, with pan and zoom.
const MARGIN = { left: 58, right: 12, top: 4, bottom: 36 };
const MAX_LABEL_COUNT = 250;
const TAIL_LENGTH = 10;
const movieCanvas = getElement("movie");
const movie = { frame: 0, plane: 0, center: [0, 0], middle: [0, 0], scale: 1, selectedRow: -1, decision: null, timer: null, drawCount: 0 };

const getPlotSize = () => [movieCanvas.clientWidth - MARGIN.left - MARGIN.right, movieCanvas.clientHeight - MARGIN.top - MARGIN.bottom];

function fitField() {
  const [first, last] = getMovieSpan(movie.frame), corners = getFieldCorners(movie, movie.frame);
  const spans = PLANES[movie.plane].map((axis, n) => {
    if (corners) return [corners[0][n], corners[1][n]];
    let low = Infinity, high = -Infinity;
    for (let row = starts[first]; row < starts[last + 1]; row++) {
      low = Math.min(low, points[axis][row] - radius[row]);
      high = Math.max(high, points[axis][row] + radius[row]);
    }
    return [low, high];
  });
  movie.center = spans.map(([low, high]) => (low + high) / 2);
  movie.scale = Math.min(...getPlotSize().map((size, n) => size / (spans[n][1] - spans[n][0]))) / 1.02;
}

function drawAxes(context) {
  const size = getPlotSize(), bottom = MARGIN.top + size[1];
  context.fillStyle = "#444";
  PLANES[movie.plane].forEach((axis, isVertical) => {
    const center = data.origin[axis] + movie.center[isVertical], reach = size[isVertical] / 2 / movie.scale;
    context.textAlign = isVertical ? "right" : "center";
    for (const tick of listTicks(center - reach, center + reach, 120 / movie.scale)) {
      const position = movie.middle[isVertical] + (tick - center) * movie.scale;
      context.fillText(tick, ...(isVertical ? [MARGIN.left - 6, position + 4] : [position, bottom + 16]));
      context.fillRect(...(isVertical ? [MARGIN.left - 4, position, 4, 1] : [position, bottom, 1, 4]));
    }
    context.save();
    context.textAlign = "center";
    context.translate(...(isVertical ? [11, movie.middle[1]] : [movie.middle[0], bottom + 32]));
    context.rotate(isVertical ? -Math.PI / 2 : 0);
    context.fillText(data.axes[axis], 0, 0);
    context.restore();
  });
}

function traceTail(context, row) {
  const corners = [];
  for (let each = row; each >= 0 && corners.length <= TAIL_LENGTH; each = parentRow[each]) corners.push(locateRow(movie, each));
  tracePolyline(context, corners);
}

function drawEvents(context, rows) {
  const size = Math.min(7, Math.max(2, 90 / Math.sqrt(rows.length))), isFirst = movie.frame === getMovieSpan(movie.frame)[0];
  const mark = (...corners) => (row) => {
    const [x, y] = locateRow(movie, row);
    tracePolyline(context, corners.map(([dx, dy]) => [x + size * dx, y + size * dy]));
  };
  const traceLink = (row) => tracePolyline(context, [locateRow(movie, parentRow[row]), locateRow(movie, row)]);
  strokeRows(context, rows.filter(isDaughter), "white", 3, traceLink);
  strokeRows(context, rows.filter((row) => probability[row] < data.doubtful), COLORS.doubt, 2, mark([-1.5, -1.5], [1.5, -1.5], [1.5, 1.5], [-1.5, 1.5], [-1.5, -1.5]));
  if (isFirst) return;
  strokeRows(context, rows.filter((row) => isReal(row) && parentRow[row] < 0), "white", 1.5, mark([0, -1], [1, 0.8], [-1, 0.8], [0, -1]));
  const ended = listRows(movie.frame - 1).filter((row) => isReal(row) && !childCount[row]);
  strokeRows(context, ended, "white", 1.5, mark([-1, -1], [1, 1], [0, 0], [1, -1], [-1, 1]));
}

function drawTrackNames(context, rows) {
  const boxes = [];
  context.textAlign = "left";
  for (const row of rows) {
    const text = isReal(row) ? getTrackName(row) + (getStatus(row) === "merged" ? " merged" : "") : getStatus(row);
    const [x, y] = locateRow(movie, row), width = context.measureText(text).width;
    if (boxes.some((box) => Math.abs(y - box.y) < 12 && x < box.x + box.width + 2 && box.x < x + width + 2)) continue;
    boxes.push({ x, y, width });
    drawLabel(context, text, [x + 7, y - 7], "white");
  }
}

async function drawMovie() {
  const drawCount = ++movie.drawCount, image = await loadImage(data.images[movie.plane][movie.frame]);
  if (drawCount !== movie.drawCount) return;
  const context = prepareCanvas(movieCanvas), size = getPlotSize();
  movie.middle = [MARGIN.left + size[0] / 2, MARGIN.top + size[1] / 2];
  drawAxes(context);
  context.beginPath();
  context.rect(MARGIN.left, MARGIN.top, ...size);
  context.fillStyle = COLORS.background;
  context.fill();
  context.clip();
  drawField(context, movie, movie.frame, image);
  const rows = listRows(movie.frame).filter((row) => (
    locateRow(movie, row).every((value, n) => Math.abs(value - movie.middle[n]) <= size[n] / 2 + radius[row] * movie.scale)
  ));
  const trace = (row) => traceCell(context, movie, row);
  const isDecisionShown = movie.decision?.frames.includes(movie.frame); // Its colours then have other meanings.
  for (const [color, group] of Map.groupBy(rows, (row) => (isDecisionShown && isReal(row) ? "#D9D9D9" : getTrackColor(row)))) {
    if (getElement("show-outlines").checked) strokeRows(context, group, color, 1, trace, isReal(group[0]) ? [] : [3, 3]);
    if (getElement("show-tails").checked) strokeRows(context, group, color, rows.length > 1000 ? 0.7 : 1.4, (row) => traceTail(context, row));
  }
  drawEvents(context, rows);
  if (isDecisionShown) drawDecision(context, movie, rows, movie.decision);
  else if (movie.selectedRow >= 0) strokeRows(context, rows.filter((row) => isInLineOfDescent(row, movie.selectedRow)), COLORS.focus, 2.5, trace);
  if (getElement("show-names").checked && rows.length <= MAX_LABEL_COUNT) drawTrackNames(context, rows);
}

function describeRow(row) {
  const parts = [`id ${cellId[row]}`];
  if (getStatus(row) !== "cell") parts.push(getStatus(row));
  if (isReal(row)) {
    parts.push(`track ${getTrackName(row)}`);
    parts.push(parentRow[row] < 0 ? "no parent" : `${isDaughter(row) ? "mother" : "parent"} id ${cellId[parentRow[row]]}`);
    if (!Number.isNaN(probability[row])) parts.push(`probability ${probability[row].toFixed(3)}`);
  }
  return parts.join(", ");
}

function showDetail(row) {
  getElement("detail").textContent = row < 0 ? "Click a cell to select it. Drag to pan; click, then scroll to zoom." : describeRow(row);
}

function showFrame(frame) {
  const previousMovie = data.movies[movie.frame];
  movie.frame = Math.max(0, Math.min(frame, frameCount - 1));
  getElement("frame").value = movie.frame;
  getElement("title").textContent = data.titles[movie.frame];
  if (data.movies[movie.frame] !== previousMovie) fitField();
  drawMovie();
  drawTree();
}

// Select a cell, or none with -1, in the movie and in the tree. With `windowRadius`, centre the movie on it.
function selectRow(row, { decision = null, windowRadius } = {}) {
  Object.assign(movie, { selectedRow: row, decision });
  getElement("correct").disabled = row < 0;
  showDetail(row);
  if (row >= 0) centerTree(row);
  showFrame(row < 0 ? movie.frame : frameOf[row]);
  if (windowRadius) { // drawMovie is asynchronous, so it sees these values.
    movie.center = PLANES[movie.plane].map((axis) => points[axis][row]);
    movie.scale = Math.min(...getPlotSize()) / (2 * windowRadius);
  }
}

function findRowAt(event) {
  let nearest = -1, best = 1;
  for (const row of listRows(movie.frame)) {
    const [x, y] = locateRow(movie, row);
    const distance = Math.hypot(x - event.offsetX, y - event.offsetY) / Math.max(10, radius[row] * movie.scale);
    if (distance < best) [nearest, best] = [row, distance];
  }
  return nearest;
}

function setPlaying(isPlaying) {
  clearInterval(movie.timer);
  movie.timer = isPlaying ? setInterval(() => showFrame((movie.frame + 1) % frameCount), 150) : null;
  getElement("play").textContent = isPlaying ? "Pause" : "Play";
}

// Call `onDrag(dx, dy)` while the pointer drags, and `onClick(event)` if it did not.
function handlePointer(canvas, onDrag, onClick) {
  let travel = 0;
  canvas.addEventListener("pointerdown", () => { travel = 0; });
  canvas.addEventListener("pointermove", (event) => {
    if (!event.buttons) return;
    travel += Math.hypot(event.movementX, event.movementY);
    onDrag(event.movementX, event.movementY);
  });
  canvas.addEventListener("click", (event) => travel < 4 && onClick(event));
}

// Call `onZoom(factor, event)` for the wheel. It scrolls the page until the canvas is clicked.
function handleWheel(canvas, onZoom) {
  canvas.onwheel = (event) => {
    if (document.activeElement !== canvas) return;
    event.preventDefault();
    onZoom(event.deltaY < 0 ? 1.25 : 0.8, event);
  };
}

handleWheel(movieCanvas, (factor, event) => {
  const pointer = [event.offsetX, event.offsetY];
  movie.center = movie.center.map((value, n) => value + (pointer[n] - movie.middle[n]) * (1 - 1 / factor) / movie.scale);
  movie.scale *= factor;
  drawMovie();
});
handlePointer(movieCanvas, (dx, dy) => {
  movie.center = [movie.center[0] - dx / movie.scale, movie.center[1] - dy / movie.scale];
  drawMovie();
}, (event) => (review.isPickingParent ? pickParent : selectRow)(findRowAt(event)));
movieCanvas.onpointermove = (event) => {
  const row = findRowAt(event);
  showDetail(row < 0 ? movie.selectedRow : row);
};
for (const name of ["show-outlines", "show-tails", "show-names"]) getElement(name).onchange = drawMovie;
getElement("frame").oninput = (event) => showFrame(+event.target.value);
getElement("play").onclick = () => setPlaying(movie.timer === null);
getElement("reset").onclick = getElement("plane").onchange = () => {
  movie.plane = getElement("plane").selectedIndex;
  fitField();
  drawMovie();
};
