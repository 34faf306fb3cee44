// The full view of the current source.

const DOMAIN = isOptical ? OPTICAL : RADIO;
const VIEWS_AHEAD = 3;
// What it shows: the row, its view and neighbours, the binning, the spectrum's zoom, a radio source's
// channel, and an
// optical source's redshift and chosen wavelength. Null while the cards are shown.
let scene = null;
let figures = [];
let enlarged = null;

async function showFullView() {
  const row = currentRow();
  if (scene?.row === row) return;
  document.activeElement.closest("#full input")?.blur(); // which sets what was typed for the source that is left
  const mine = (scene = {
    row,
    view: null,
    neighbours: [],
    bin: 1,
    redshift: isOptical ? redshiftOf(row) : NaN,
    chosen: data.lines?.[row][0]?.[0],
  });
  $("heading").querySelector(".id").textContent = data.id[row];
  $("heading").querySelector(".name").textContent = data.name[row];
  $("full").dataset.id = "";
  figures = [];
  // The last source's pictures must not stay under this one's name.
  $("panels").replaceChildren(element("p", {}, isServed ? "Reading the cube…" : ""));
  showSceneMarks();
  dropWaitingViews();
  const promise = viewOf(row, "full", 2);
  for (const next of shown.slice(position + 1, position + 1 + VIEWS_AHEAD)) viewOf(next, "full", 1);
  const view = await promise.catch((error) => error);
  if (scene !== mine) return;
  if (view?.spectrum) {
    const bin = isOptical ? Math.ceil(view.spectrum.x.length / 1500) : view.bin;
    Object.assign(scene, {
      view,
      bin,
      channel: Math.round(view.spectrum.centre),
      neighbours: neighboursOf(row, reachOf(view.frame)),
    });
    layPanels();
  } else {
    $("panels").replaceChildren(
      element(
        "p",
        { className: "warning" },
        `No pictures: ${view?.message ?? "the run's cube or masks are missing"}.`,
      ),
    );
  }
  showSceneMarks();
  $("full").dataset.id = data.id[row];
}

function layPanels() {
  figures = DOMAIN.panels(scene).map(({ title, className, follows, draw }) => {
    const figure = title ? panel(title, className) : element("div", { className });
    const toggle = () => {
      enlarged = enlarged === title ? null : title;
      layPanels();
      $("panels").querySelector(".large")?.scrollIntoView({ block: "nearest" });
    };
    figure.caption?.append(
      element(
        "button",
        { className: "enlarge", title: "Enlarge", ariaLabel: `Enlarge ${title}`, onclick: toggle },
        "⤢",
      ),
    );
    figure.classList.toggle("large", title === enlarged);
    return Object.assign(figure, { follows, draw });
  });
  $("panels").replaceChildren(...figures);
  drawPanels();
}

// Those that follow any of the `changed` parts of the scene; by default, all.
function drawPanels(changed) {
  const due = figures.filter(({ follows }) => !changed || follows.some((name) => changed.includes(name)));
  // A spectrum takes its height from the maps beside it, which are whole only with their colour scales.
  for (const figure of due.sort((a, b) => a.matches(".spectrum") - b.matches(".spectrum")))
    figure.draw(figure, scene);
}

function changeScene(change) {
  if (!scene) return;
  const { channels } = scene.view ?? {};
  const changed = Object.keys(change).filter((name) => !Object.is(change[name], scene[name]));
  Object.assign(scene, change);
  scene.bin = clamp(scene.bin, 1, Math.max($("bin").max, scene.view?.bin ?? 1));
  if (channels) scene.channel = clamp(scene.channel, ...channelLimits(channels));
  drawPanels(changed);
  showControls();
}

const channelLimits = ({ first, bin, cube }) => [first, first + bin * cube.shape[0] - 1];
const stepChannel = (steps) =>
  scene.view?.channels &&
  changeScene({ channel: scene.channel + steps * Math.max(scene.bin, scene.view.channels.bin) });

function showControls() {
  const { channels } = scene.view ?? {};
  const [min, max] = channels ? channelLimits(channels) : [0, 0];
  $("stepping").hidden = !channels;
  Object.assign($("channel"), { min, max, value: scene.channel });
  $("bin").value = $("binned").value = scene.bin;
  if (isOptical) showRedshifts();
  else
    $("trial").textContent =
      scene.view && !channels ? "A page of so many sources has no channel maps; --serve has." : "";
}

function showSceneMarks() {
  showVerdict($("heading"), scene.row);
  if (document.activeElement !== $("comment")) $("comment").value = saidOf(scene.row).comment ?? "";
  // An undo, or another tab, may have changed the redshift.
  const kept = isOptical ? redshiftOf(scene.row) : NaN;
  if (scene.kept !== undefined && !areSame(scene.kept, kept)) changeScene({ redshift: kept });
  scene.kept = kept;
  showControls();
  showFacts(scene);
}

function startFullView() {
  $("bin").oninput = ({ target }) => changeScene({ bin: Number(target.value) });
  $("channel").oninput = ({ target }) => changeScene({ channel: Number(target.value) });
  // Each letter is kept at once, so that a reload loses none.
  $("comment").oninput = ({ target }) => {
    say(scene.row, { comment: oneLine(target.value) || null }, true);
    showToolbar();
  };
  $("heading").onclick = ({ target }) => target.dataset.mark && toggleMark(target.dataset.mark);
  startRedshifts();
}
