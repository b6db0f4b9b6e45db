// The galleries. A choice is [key, label, pins, marked row]; `answers` is the log of choices made, for undo.
const STORAGE_KEY = `jaxtrack ${data.fingerprint}`;
const KIND_NAMES = { link: "link", division: "division", start: "new track", end: "track ends", false: "false detection", fragment: "fragment", merged: "merged cells", cell: "segmentation" };
const PICK_CHOICE = ["P", "Pick its parent in the movie", [], -1];
const cardList = getElement("cards");
const decisions = new Map(data.decisions.map((decision, index) => [index, decision]));
const galleries = { ...data.galleries, cells: [] };
const review = { gallery: "queue", index: -1, answers: [], savedText: null, isPickingParent: false, cards: [] };

const getCurrentName = () => galleries[review.gallery][review.index];
const getAnswers = () => new Map(review.answers.map((answer) => [answer.name, answer]));

function collectPins() {
  const current = new Set(getAnswers().values());
  return dropSupersededPins([...data.pinFile.existing, ...review.answers.filter((answer) => current.has(answer)).flatMap((answer) => answer.pins)]);
}

// Add a decision about any cell to the gallery "cells". Its name is the negative number -1 - row.
function addCellDecision(row) {
  const name = -1 - row, frame = frameOf[row], [first, last] = getMovieSpan(frame);
  if (decisions.has(name)) return name;
  const choices = data.cellChoices.map(([key, label, pins]) => [key, label, pins.map(([pin, , parent, count]) => [pin, row, parent, count]), -1]);
  decisions.set(name, {
    kind: null, row, related_rows: [], probability: null, question: `Correct ${isReal(row) ? `track ${getTrackName(row)}` : "this detection"}`,
    choices: [["N", "It has no earlier cell", [["link", row, -1, 0]], -1], ...choices],
    center: points.map((values) => values[row]), radius: 4 * radius[row],
    frames: listRange(frame - 3, frame + 3).map((each) => (each < first || each > last ? -1 : each)),
  });
  galleries.cells.push(name);
  return name;
}

async function drawStrip(canvas, name) {
  const decision = decisions.get(name), getCrop = (frame) => data.crops[`${name},${frame}`];
  const images = await Promise.all(decision.frames.map((frame) => loadImage(getCrop(frame) ?? data.images[0][frame])));
  const context = prepareCanvas(canvas), side = canvas.clientHeight, count = decision.frames.length;
  const gap = (canvas.clientWidth - count * side) / (count + 3); // The middle gap is five times as wide.
  decision.frames.forEach((frame, n) => {
    if (frame < 0) return;
    const left = n * (side + gap) + (2 * n >= count ? 4 * gap : 0);
    const view = { plane: 0, center: decision.center, middle: [left + side / 2, side / 2], scale: side / 2 / decision.radius };
    context.save();
    context.beginPath();
    context.rect(left, 0, side, side);
    context.fillStyle = COLORS.background;
    context.fill();
    context.clip();
    if (getCrop(frame)) context.drawImage(images[n], left, 0, side, side);
    else drawField(context, view, frame, images[n]);
    const marked = decision.choices.map((choice) => choice[3]);
    const rows = listRows(frame).filter((row) => marked.includes(row) || row === parentRow[decision.row] || row === decision.row
      || points.every((values, axis) => Math.abs(values[row] - decision.center[axis]) < decision.radius + radius[row]));
    strokeRows(context, rows, "#FFFFFF60", 0.8, (row) => traceCell(context, view, row));
    drawDecision(context, view, rows, decision);
    drawLabel(context, +data.pinFile.clock[frame].toPrecision(8), [left + 3, 12], "white");
    context.restore();
  });
  canvas.dataset.drawn = "";
}

// Only the strips near the viewport hold pixels, so a gallery may have thousands of cards.
const stripObserver = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting) drawStrip(target, +target.dataset.name);
    else target.width = target.height = 0;
  }
}, { root: cardList, rootMargin: "300px" });

function createCard(name, index) {
  const decision = decisions.get(name), strip = createElement("canvas", { className: "strip", role: "img", ariaLabel: "The frames before and after" });
  strip.dataset.name = name;
  stripObserver.observe(strip);
  const certainty = decision.probability === null ? "" : `${Math.floor(100 * decision.probability)}% sure`;
  const caption = [KIND_NAMES[decision.kind], data.titles[frameOf[decision.row]], certainty].filter(Boolean).join(" · ");
  const card = createElement("li", { className: "card", onclick: () => index !== review.index && selectCard(index) },
    createElement("div", { className: "heading" }, createElement("b", {}, decision.question), createElement("span", {}, caption)),
    strip, createElement("p", { className: "answer" }), createElement("div", { className: "choices" }));
  card.dataset.id = cellId[decision.row];
  return card;
}

function listChoices(decision) {
  const hasEarlierFrame = frameOf[decision.row] > getMovieSpan(frameOf[decision.row])[0];
  return hasEarlierFrame && decision.kind !== "end" ? [...decision.choices, PICK_CHOICE] : decision.choices;
}

function refreshCards() {
  const answers = getAnswers(), pins = collectPins(), pinKeys = new Set(pins.map(getPinKey));
  review.cards.forEach((card, index) => {
    const name = galleries[review.gallery][index], answer = answers.get(name), isCurrent = index === review.index;
    const isSuperseded = answer?.pins.some((pin) => !pinKeys.has(getPinKey(pin)));
    card.className = `card${isCurrent ? " current" : ""}${answer ? (answer.key === "A" ? " accepted" : " corrected") : ""}`;
    card.querySelector(".answer").textContent = answer ? `${answer.key === "A" ? "✓" : "✎"} ${answer.label}${isSuperseded ? " (a later answer overrides this)" : ""}` : "";
    card.querySelector(".choices").replaceChildren(...(isCurrent ? listChoices(decisions.get(name)) : []).map((choice) => (
      createElement("button", { onclick: (event) => { event.stopPropagation(); applyChoice(choice); } }, createElement("kbd", {}, choice[0]), ` ${choice[1]}`)
    )));
  });
  for (const tab of document.querySelectorAll("[data-gallery]")) {
    const names = galleries[tab.dataset.gallery];
    tab.ariaPressed = tab.dataset.gallery === review.gallery;
    tab.querySelector("span").textContent = `${names.filter((name) => answers.has(name)).length}/${names.length}`;
  }
  getElement("undo").disabled = !review.answers.length;
  getElement("save").disabled = !pins.length;
  getElement("save").textContent = pins.length ? `Save ${pins.length} pin${pins.length === 1 ? "" : "s"}` : "Save pins";
  getElement("saved").hidden = review.savedText !== formatPinFile(pins);
  getElement("picking").hidden = !review.isPickingParent;
}

function showGallery(gallery) {
  stripObserver.disconnect();
  Object.assign(review, { gallery, index: -1, isPickingParent: false, cards: galleries[gallery].map(createCard) });
  const message = document.querySelector(`[data-gallery=${gallery}]`).dataset.empty;
  cardList.replaceChildren(...(review.cards.length ? review.cards : [createElement("li", { className: "note" }, message)]));
  cardList.scrollTop = 0;
  refreshCards();
}

function selectCard(index, isMovieMoved = true) {
  if (!review.cards.length) return;
  Object.assign(review, { index: Math.max(0, Math.min(index, review.cards.length - 1)), isPickingParent: false });
  refreshCards();
  const decision = decisions.get(getCurrentName()), card = review.cards[review.index];
  cardList.scrollTop = card.offsetTop - (cardList.clientHeight - card.clientHeight) / 3;
  if (!isMovieMoved) return;
  setPlaying(false);
  selectRow(decision.row, { decision, windowRadius: 2.2 * decision.radius });
}

function selectFirstUnanswered(isMovieMoved) {
  const answers = getAnswers();
  selectCard(galleries[review.gallery].findIndex((name) => !answers.has(name)), isMovieMoved);
}

// Browsers may deny storage to a local file; the page then says so.
function accessStorage(operation) {
  try {
    return operation(localStorage);
  } catch {
    getElement("no-storage").hidden = false;
  }
}

const storeAnswers = () => accessStorage((storage) => storage.setItem(STORAGE_KEY, JSON.stringify(review.answers)));

function recordAnswer(key, label, pins) {
  review.answers.push({ name: getCurrentName(), gallery: review.gallery, key, label, pins });
  storeAnswers();
  selectCard(review.index + (review.gallery !== "cells"));
}

function applyChoice(choice) {
  if (choice !== PICK_CHOICE) return recordAnswer(...choice);
  selectCard(review.index);
  review.isPickingParent = true;
  showFrame(movie.frame - 1);
  refreshCards();
}

function pickParent(parent) {
  const { row } = decisions.get(getCurrentName());
  if (parent < 0 || frameOf[parent] >= frameOf[row] || data.movies[frameOf[parent]] !== data.movies[frameOf[row]]) return;
  recordAnswer("P", `It comes from track ${getTrackName(parent)} (${data.titles[frameOf[parent]]})`, [["link", row, parent, 0]]);
}

function showDecision(gallery, name) {
  showGallery(gallery);
  selectCard(galleries[gallery].indexOf(name));
}

function undoAnswer() {
  const answer = review.answers.pop();
  storeAnswers();
  if (answer) showDecision(answer.gallery, answer.name);
}

function savePins() {
  review.savedText = formatPinFile(collectPins());
  const href = `data:text/csv;charset=utf-8,${encodeURIComponent(review.savedText)}`;
  createElement("a", { href, download: getElement("save").dataset.fileName }).click();
  refreshCards();
}

function correctSelectedCell() {
  if (movie.selectedRow >= 0) showDecision("cells", addCellDecision(movie.selectedRow));
}

function handleKey(event) {
  const { top, bottom } = getElement("review").getBoundingClientRect(), key = event.key.toUpperCase();
  if (event.altKey || event.target.tagName === "SELECT" || top > 0.75 * innerHeight || bottom < 0.25 * innerHeight) return;
  const choice = review.index >= 0 && !event.repeat && listChoices(decisions.get(getCurrentName())).find(([each]) => each === key);
  const action = (event.ctrlKey || event.metaKey ? { Z: undoAnswer, S: savePins } : {
    ARROWLEFT: () => showFrame(movie.frame - 1),
    ARROWRIGHT: () => showFrame(movie.frame + 1),
    ARROWUP: () => selectCard(review.index - 1),
    ARROWDOWN: () => selectCard(review.index + 1),
    ESCAPE: () => selectCard(review.index),
    U: undoAnswer,
    C: correctSelectedCell,
    ...(choice && { [key]: () => applyChoice(choice) }),
  })[key];
  if (!action) return;
  event.preventDefault();
  action();
}

document.onkeydown = handleKey;
getElement("undo").onclick = undoAnswer;
getElement("save").onclick = savePins;
getElement("correct").onclick = correctSelectedCell;
for (const tab of document.querySelectorAll("[data-gallery]")) {
  tab.onclick = () => {
    showGallery(tab.dataset.gallery);
    selectFirstUnanswered(true);
  };
}
window.onresize = () => showFrame(movie.frame);

review.answers = JSON.parse(accessStorage((storage) => storage.getItem(STORAGE_KEY)) ?? "[]");
for (const { name } of review.answers) if (name < 0) addCellDecision(-1 - name);
showGallery(galleries.queue.length || !galleries.divisions.length ? "queue" : "divisions");
selectFirstUnanswered(false);
movie.frame = data.movies.lastIndexOf(0);
fitField();
selectRow(-1);
