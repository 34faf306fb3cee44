// The cards. Only one page of them exists at a time, and a card is drawn when it comes near the window.

const PAGE = 24;
let cards = [];
let page = -1;
let clickedAt; // how far the window was scrolled when a card was last clicked

const nearWindow = new IntersectionObserver(
  (changes) => changes.forEach(({ target, isIntersecting }) => isIntersecting && drawCard(target, 1)),
  { rootMargin: "400px" },
);
const currentCard = () => cards[position - page * PAGE];

function makeCard(row) {
  const card = $("card").content.firstElementChild.cloneNode(true);
  card.dataset.id = data.id[row];
  card.querySelector(".id").textContent = data.id[row];
  card.querySelector(".name").textContent = data.name[row];
  card.querySelector(".flags").textContent = [
    isAbsorber(row) && "absorption line",
    ...flagsOf(row).map(({ name }) => name),
  ]
    .filter(Boolean)
    .join(" · ");
  for (const column of data.columns.filter(({ format }) => format)) {
    const text = briefText(column, row);
    if (text)
      card
        .querySelector("dl")
        .append(element("div", {}, element("dt", {}, labelOf(column, row)), element("dd", {}, text)));
  }
  const figures = (isServed || packedViews[row] ? DOMAIN.card(row) : []).map(
    ({ caption, className = "" }) => {
      const parts = {
        box: element("div", { className: "plot" }),
        caption: element("figcaption", {}, caption),
      };
      return Object.assign(element("figure", { className }, parts.box, parts.caption), parts);
    },
  );
  card.querySelector(".pictures").append(...figures);
  card.onclick = ({ target }) => {
    [position, clickedAt] = [shown.indexOf(row), scrollY];
    if (target.dataset.mark) toggleMark(target.dataset.mark);
    else if (target.closest(".pictures, [data-open]")) setOpen(true);
    else showCurrent();
  };
  return Object.assign(card, { row, figures });
}

async function drawCard(card, urgency) {
  if (card.dataset.drawn || !card.figures.length) return;
  const view = await viewOf(card.row, "card", urgency).catch((error) => error);
  if (card.dataset.drawn || !card.offsetParent) return;
  if (view?.spectrum) DOMAIN.drawCard(card.row, view, card.figures);
  else
    card
      .querySelector(".pictures")
      .replaceChildren(`No pictures: ${view?.message ?? "the run's cube or masks are missing"}.`);
  card.dataset.drawn = "yes";
}

function showPage() {
  page = Math.floor(position / PAGE);
  cards = shown.slice(page * PAGE, (page + 1) * PAGE).map(makeCard);
  $("gallery").replaceChildren(
    ...(cards.length
      ? cards
      : [element("p", {}, everyone.length ? "No source matches." : "The search found no source.")]),
  );
  nearWindow.disconnect();
  cards.forEach((card) => nearWindow.observe(card));
  dropWaitingViews();
  if (isServed) shown.slice(page * PAGE, (page + 2) * PAGE).forEach((row) => viewOf(row, "card"));
  const pages = Math.max(Math.ceil(shown.length / PAGE), 1);
  Object.assign($("page"), { value: page + 1, max: pages });
  $("pages").textContent = `of ${pages.toLocaleString("en")}`;
  $("previous").disabled = page === 0;
  $("next").disabled = page === pages - 1;
}

function showVerdict(holder, row) {
  for (const button of holder.querySelectorAll("[data-mark]"))
    button.ariaPressed = button.dataset.mark === markOf(row);
}

function showCards() {
  if (page !== Math.floor(position / PAGE)) showPage();
  for (const card of cards) {
    const { redshift, confidence, comment } = saidOf(card.row);
    card.className = `${markOf(card.row)} ${card === currentCard() ? "current" : ""}`;
    card.querySelector(".said").textContent = [
      Number.isFinite(redshift) && `your redshift ${redshift.toFixed(5)}`,
      CONFIDENCES[confidence],
      comment,
    ]
      .filter(Boolean)
      .join(" · ");
    showVerdict(card, card.row);
  }
  if (currentCard()) drawCard(currentCard(), 2);
}

// How much of a card is in view, from 0 to 1. One that fills the window is wholly so.
function shareInView(card) {
  const { top, bottom } = card.getBoundingClientRect();
  const covered = coveredHeight();
  return (
    Math.max(Math.min(bottom, innerHeight) - Math.max(top, covered), 0) /
    Math.min(bottom - top, innerHeight - covered)
  );
}

// Keys must act on a card that the user sees. Says whether there is one.
function followScrolling() {
  if (!cards.length || shareInView(currentCard()) > (scrollY === clickedAt ? 0 : 0.7))
    return cards.length > 0;
  const shares = cards.map((card) => Math.min(shareInView(card), 0.7));
  const best = Math.max(...shares);
  if (best < 0.3) return false;
  if (best > shares[position - page * PAGE]) {
    position = page * PAGE + shares.indexOf(best);
    showCurrent();
  }
  return true;
}
