// The lineage tree of the current movie, with time to the right. It shows `span` leaves around the height `center`.
const TREE_MARGIN = { left: MARGIN.left, right: 12, bottom: 18 };
const TREE_LEAF_COUNT = 45;
const treeCanvas = getElement("tree");
const tree = { movie: -1, center: 0, span: 1, low: 0, high: 0, segments: [] };

// Collect the first and last row of each track of the current movie, if the movie changed.
function updateTreeSegments(frame) {
  if (tree.movie === data.movies[frame]) return;
  const [firstFrame, lastFrame] = getMovieSpan(frame), segmentOf = new Map();
  Object.assign(tree, { movie: data.movies[frame], segments: [], low: Infinity, high: -Infinity });
  for (const row of listRange(starts[firstFrame], starts[lastFrame + 1]).filter(isReal)) {
    const segment = (!isDaughter(row) && segmentOf.get(parentRow[row])) || { first: row };
    if (segment.first === row) tree.segments.push(segment);
    segmentOf.set(row, Object.assign(segment, { last: row }));
    tree.low = Math.min(tree.low, treeHeight[row] - 1);
    tree.high = Math.max(tree.high, treeHeight[row] + 1);
  }
  tree.span = Math.min(tree.high - tree.low, 2 * TREE_LEAF_COUNT);
  tree.center = tree.low;
}

function centerTree(row) {
  updateTreeSegments(frameOf[row]);
  if (!isReal(row)) return;
  tree.span = Math.min(tree.span, TREE_LEAF_COUNT);
  tree.center = treeHeight[row];
}

function getTreeLayout() {
  updateTreeSegments(movie.frame);
  tree.span = Math.min(Math.max(tree.span, 4), tree.high - tree.low);
  tree.center = Math.min(Math.max(tree.center, tree.low + tree.span / 2), tree.high - tree.span / 2);
  const { clock } = data.pinFile, [start, stop] = getMovieSpan(movie.frame).map((frame) => clock[frame]);
  const width = treeCanvas.clientWidth - TREE_MARGIN.left - TREE_MARGIN.right, height = treeCanvas.clientHeight - TREE_MARGIN.bottom;
  const timeToX = (time) => TREE_MARGIN.left + width * (time - start) / (stop - start || 1);
  return {
    start, stop, width, height, timeToX,
    toX: (row) => timeToX(clock[frameOf[row]]),
    toY: (row) => height * (0.5 + (treeHeight[row] - tree.center) / tree.span),
  };
}

function drawTree() {
  const context = prepareCanvas(treeCanvas), { start, stop, width, height, timeToX, toX, toY } = getTreeLayout();
  Object.assign(context, { fillStyle: "#444", textAlign: "left" });
  context.fillText(data.clockName, 0, height + 14);
  context.textAlign = "center";
  for (const tick of stop > start ? listTicks(start, stop, Math.max((stop - start) * 110 / width, data.clockName === "frame")) : []) {
    context.fillText(tick, timeToX(tick), height + 14);
  }
  context.beginPath();
  context.rect(TREE_MARGIN.left - 4, 0, width + 8, height);
  context.fillStyle = COLORS.background;
  context.fill();
  context.clip();
  const traceSegment = ({ first, last }) => {
    const origin = parentRow[first] < 0 ? first : parentRow[first];
    tracePolyline(context, [[toX(origin), toY(origin)], [toX(origin), toY(first)], [toX(last) + 1, toY(first)]]);
  };
  const lineWidth = Math.min(2, Math.max(0.4, 0.4 * height / tree.span));
  for (const [color, group] of Map.groupBy(tree.segments, ({ first }) => getTrackColor(first))) {
    strokeRows(context, group, color, lineWidth, traceSegment);
  }
  context.fillStyle = "#FFFFFF90";
  context.fillRect(timeToX(data.pinFile.clock[movie.frame]) - 0.5, 0, 1, height);
  const row = movie.selectedRow;
  if (row < 0 || !isReal(row) || data.movies[frameOf[row]] !== tree.movie) return;
  strokeRows(context, tree.segments.filter(({ first }) => track[first] === track[row]), COLORS.focus, lineWidth + 1.5, traceSegment);
  strokeRows(context, [row], COLORS.focus, 2, () => traceCircle(context, [toX(row), toY(row)], 5));
}

handleWheel(treeCanvas, (factor) => {
  tree.span /= factor;
  drawTree();
});
handlePointer(treeCanvas, (dx, dy) => {
  tree.center -= dy * tree.span / treeCanvas.clientHeight;
  drawTree();
}, (event) => {
  const { toX, toY } = getTreeLayout(), [first, last] = getMovieSpan(movie.frame);
  let nearest = -1, best = Infinity;
  for (let row = starts[first]; row < starts[last + 1]; row++) {
    const distance = Math.hypot((toX(row) - event.offsetX) / 4, toY(row) - event.offsetY);
    if (distance < best) [nearest, best] = [row, distance];
  }
  if (nearest >= 0) selectRow(nearest, { windowRadius: 10 * radius[nearest] });
});
