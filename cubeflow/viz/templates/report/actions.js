// What the user can do: move, open, mark, undo and save. Each then brings the page up to date.

let drawnWidth; // of the window, when the overview and the cards were drawn

function showMarks() {
  showToolbar();
  if (scene) showSceneMarks();
  else showCards();
  updateSky();
}

function showCurrent() {
  const isOpen = list.isOpen && shown.length > 0;
  document.body.classList.toggle("open", isOpen);
  $("full").hidden = !isOpen;
  $("position").textContent = `no. ${(position + 1).toLocaleString("en")}`;
  if (isOpen) showFullView();
  else scene = null;
  if (!isOpen && drawnWidth !== innerWidth) {
    [drawnWidth, page] = [innerWidth, -1];
    drawOverview();
  }
  showMarks();
  keepList();
}

// After the list has changed.
function showList() {
  page = -1;
  showCurrent();
  if (!scene && currentCard()?.getBoundingClientRect().top < coveredHeight()) currentCard().scrollIntoView();
}

function go(to, block = "nearest") {
  position = clamp(to, 0, Math.max(shown.length - 1, 0));
  showCurrent();
  if (!scene) currentCard()?.scrollIntoView({ block });
}

// Even if the filters leave it out.
function goToRow(row) {
  if (row === undefined) return;
  if (!shown.includes(row)) {
    chooseRows(row);
    page = -1;
  }
  go(shown.indexOf(row));
}

function setOpen(isOpen) {
  if (list.isOpen === isOpen) return;
  [list.isOpen, page] = [isOpen, -1];
  go(position, "center");
  if (isOpen) scrollTo(0, 0);
}

// To accept a source is to accept the redshift that is drawn.
function setMark(mark) {
  say(currentRow(), { mark, ...(mark === "accept" && isTrying() ? keeping(scene.row, scene.redshift) : {}) });
}

function toggleMark(mark) {
  setMark(markOf(currentRow()) === mark && !isTrying() ? null : mark);
  showCurrent();
}

function undo() {
  goToRow(revert(done, undone));
  showMarks();
}

function redo() {
  goToRow(revert(undone, done));
  showMarks();
}

function save() {
  download();
  showMarks();
}
