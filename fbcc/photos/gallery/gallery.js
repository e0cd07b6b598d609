// Draws the draft, and turns what the user does into edits. Names reach the page only as text, never as markup.

const INITIALLY_SHOWN = 16;
const SHOWN_PER_CLICK = 200;
const MAX_SIMILAR_PAIRS = 6;
const query = (selector, root = document) => root.querySelector(selector);
const shownCounts = new Map();

const formatCount = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const isAsPredicted = picture => !picture.unfamiliar && !state.moved.has(picture.link);
const hasSecondChoice = picture =>
  picture.second !== null && state.resolveMerges(picture.second) !== state.resolveMerges(picture.cluster);
const isDoubtful = picture =>
  picture.confidence < data.doubtfulBelow && isAsPredicted(picture) && hasSecondChoice(picture);
const passesFilter = picture => !query("#only-doubtful").checked || isDoubtful(picture);
const getVisibleTicks = () => draft.ticked.filter(link => passesFilter(pictures.get(link)));

// Pairs of clusters, by the share of each one's pictures that have the other as their second choice.
function findSimilarPairs() {
  const shares = new Map();
  for (const [key, members] of state.members) {
    for (const picture of members.filter(isAsPredicted).filter(hasSecondChoice)) {
      const pair = `${key} ${state.resolveMerges(picture.second)}`;
      shares.set(pair, (shares.get(pair) ?? 0) + 1 / members.length);
    }
  }
  return [...shares].map(([pair, share]) => [...pair.split(" ").map(Number), share])
    .map(([first, second, share]) => [first, second, Math.min(share, shares.get(`${second} ${first}`) ?? 0)])
    .filter(([first, second, share]) => first < second && share > 0)
    .sort((a, b) => b[2] - a[2]).slice(0, MAX_SIMILAR_PAIRS);
}

// Edits. Each returns whether it was made, and otherwise says why not.

function rename(key, text) {
  const name = text.trim(), other = findCluster(name), before = state.names.get(key);
  if (name === before) return true;
  if (other !== undefined && other !== key) {
    if (confirm(`Another cluster is called ${getLabel(other)}. Merge the two?`)) return merge(other, key);
    return refuse("The name was not changed.");
  }
  if (!name && (isNew(key) || data.namesAreNeeded)) return refuse("This cluster needs a name.");
  if (getNameError(name)) return refuse(getNameError(name));
  addEdit({ key, name });
  // Not a whole redraw, which would take away the control that the user is moving on to.
  drawOverview();
  for (const root of document.querySelectorAll(`#cluster-${key}`)) drawHeading(root, key);
  for (const figure of document.querySelectorAll("figure")) drawVerdict(figure, pictures.get(figure.dataset.link));
  return true;
}

function merge(key, other) {
  if (!state.names.has(key) || !state.names.has(other) || other === key) {
    return refuse("Choose another cluster from the list.");
  }
  const name = state.names.get(key) || state.names.get(other);
  clearTyping(`merge-${key}`);
  if (isNew(key)) [key, other] = [other, key];  // The one that has a number keeps it.
  if (state.splits.has(other) && !confirm(`${getLabel(other)} was to be split. Merge it instead?`)) {
    return refuse("Nothing was merged.");
  }
  addEdit({ key, absorb: other, name });
  draw(key);
  return true;
}

function split(key, pieces) {
  clearTyping(`pieces-${key}`);
  addEdit({ key, pieces });
  draw(key);
}

function move(text) {
  const name = text.trim(), key = findCluster(name), links = getVisibleTicks();
  if (key === undefined && !name) return refuse("Type where the pictures should go.");
  if (key === undefined && getNameError(name)) return refuse(getNameError(name));
  const from = query("figure :checked")?.closest("section").dataset.key;
  draft.ticked = draft.ticked.filter(link => !links.includes(link));
  clearTyping("destination");
  addEdit({ move: links, ...(key === undefined ? { key: makeNewKey(), name } : { key }) });
  draw(from);
  return true;
}

function save() {
  if (getVisibleTicks().length && draft.typing.destination?.trim() && !move(draft.typing.destination)) return;
  const unmoved = draft.ticked.length ? ` Not moved: ${formatCount(draft.ticked.length, "ticked picture")}.` : "";
  if (!draft.revision) return showStatus(`There is nothing to save yet.${unmoved}`);
  const file = new Blob([JSON.stringify(buildEditsFile(), null, 1)], { type: "application/json" });
  createElement("a", { href: URL.createObjectURL(file), download: "fbcc-edits.json" }).click();
  draft.savedRevision = draft.revision;
  storeDraft();
  showStatus(`Saved as fbcc-edits.json, among your downloads.${unmoved}`);
}

function undo() {
  if (!draft.edits.length) return showStatus("There is nothing to undo.");
  setEdits(draft.edits.slice(0, -1));
  draw();
}

// Typing. A field's text is in the draft, under the field's id, until it has become an edit.

function bindTyping(input, id, text = "") {
  Object.assign(input, { id, value: draft.typing[id] ?? text });
  input.oninput = () => {
    draft.typing[id] = input.value;
    storeDraft();
  };
}

function clearTyping(id) {
  delete draft.typing[id];
  storeDraft();
}

function getTypedTexts(field) {
  return [...state.names.keys()].map(key => [key, draft.typing[`${field}-${key}`]])
    .filter(([, text]) => text !== undefined);
}

function commitName(key) {
  const text = draft.typing[`name-${key}`];
  if (text === undefined) return true;
  clearTyping(`name-${key}`);
  if (rename(key, text)) return true;
  for (const input of document.querySelectorAll(`#name-${key}`)) input.value = state.names.get(key);
  return false;
}

// A handler that first takes in any typed name, so that no action works on names that the user has already changed.
const withNamesCommitted = action => event => {
  event.preventDefault();
  if (getTypedTexts("name").every(([key]) => commitName(key))) action();
};

// Redrawing between a press and its release would move or replace the thing that is being clicked.
let isPressed = false;
onmousedown = () => { isPressed = true; };
onmouseup = ondragend = () => { isPressed = false; };

function runAfterClick(action) {
  if (isPressed) addEventListener("mouseup", () => setTimeout(action), { once: true });
  else action();
}

// Drawing

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const showStatus = text => { query("#status").textContent = text; };
const cloneTemplate = template => query(template).content.firstElementChild.cloneNode(true);
const getImageSource = picture => picture.thumbnail ? `data:image/jpeg;base64,${picture.thumbnail}` : picture.link;

function refuse(reason) {
  showStatus(reason);
  return false;
}

function getVisibleClusters() {
  const filtered = [...state.members].map(([key, members]) => [key, members.filter(passesFilter)]);
  return filtered.filter(([, members]) => members.length);
}

function draw(focused) {
  drawOverview();
  bindTyping(query("#destination"), "destination");
  query("#clusters").replaceChildren(...getVisibleClusters().map(([key, members]) => createSection(key, members)));
  query("#no-doubts").hidden = getVisibleClusters().length > 0;
  if (focused !== undefined) query(`#cluster-${focused} h2`)?.focus();
}

function drawOverview() {
  const visible = new Map(getVisibleClusters());
  const createLink = (key, ...content) => createElement("a", { href: `#cluster-${key}` }, ...content);
  query("#index").replaceChildren(...[...visible].map(([key, members]) => createElement("li", {}, createLink(
    key,
    createElement("img", { src: getImageSource(members[0]), alt: "", loading: "lazy" }),
    createElement("span", {}, getLabel(key), createElement("small", {}, formatCount(members.length, "picture"))),
  ))));
  const areVisible = ([first, second]) => visible.has(first) && visible.has(second);
  const pairs = visible.size > 2 ? findSimilarPairs().filter(areVisible) : [];
  query("#alike").hidden = !pairs.length;
  query("#alike ul").replaceChildren(...pairs.map(([first, second]) => createElement(
    "li", {}, createLink(first, getLabel(first)), " and ", createLink(second, getLabel(second)), " ",
    createElement("button", {
      onclick: withNamesCommitted(() => merge(first, second)),
      ariaLabel: `Merge ${getLabel(first)} and ${getLabel(second)}`,
    }, "Merge"),
  )));
  const options = [...state.names.keys()].map(key => createElement("option", { value: getLabel(key) }));
  query("#labels").replaceChildren(...options);
  drawTicked();
  showStatus(draft.edits.length ? formatCount(draft.edits.length, "edit") : formatCount(pictures.size, "picture"));
}

function drawTicked() {
  const ticks = getVisibleTicks().length;
  query("#move").hidden = !ticks;
  query("#ticked").textContent = `Move ${formatCount(ticks, "picture")} to`;
}

function drawHeading(root, key) {
  const members = state.members.get(key), doubtful = members.filter(isDoubtful).length;
  const number = key >= 0 && state.names.get(key) ? `cluster ${key}, ` : "";
  query("h2 span", root).textContent = getLabel(key);
  const doubts = doubtful ? `, ${doubtful} doubtful` : "";
  query("h2 small", root).textContent = number + formatCount(members.length, "picture") + doubts;
  query(".split-note", root).hidden = !state.splits.has(key);
}

function drawSplit(form, key) {
  const pieces = query("input", form), isPlanned = state.splits.has(key);
  form.hidden = getMaxPieces(key) < 2;
  bindTyping(pieces, `pieces-${key}`, state.splits.get(key) ?? 2);
  Object.assign(pieces, { max: getMaxPieces(key), disabled: isPlanned });
  query("button", form).textContent = isPlanned ? "Keep whole" : "Split";
  form.onsubmit = withNamesCommitted(() => split(key, isPlanned ? 1 : pieces.valueAsNumber));
}

function createSection(key, members) {
  const root = cloneTemplate("#section"), grid = query(".grid", root), more = query(".more", root);
  const name = query(".name input", root), partner = query(".merge input", root);
  if (query("#only-doubtful").checked) members.reverse();
  const showFirst = number => {
    shownCounts.set(key, number);
    grid.append(...members.slice(grid.children.length, number).map(createFigure));
    more.hidden = number >= members.length;
    more.textContent = `Show more (${formatCount(members.length - number, "picture")} left)`;
  };
  root.dataset.key = key;
  root.id = `cluster-${key}`;
  drawHeading(root, key);
  query(".tools", root).hidden = key === UNFAMILIAR;
  bindTyping(name, `name-${key}`, state.names.get(key));
  bindTyping(partner, `merge-${key}`);
  name.onblur = () => {
    // Not if only the window lost the focus.
    if (document.activeElement !== name) runAfterClick(() => commitName(key));
  };
  query(".name", root).onsubmit = withNamesCommitted(() => {});
  query(".merge", root).onsubmit = withNamesCommitted(() => merge(key, findCluster(partner.value)));
  drawSplit(query(".split", root), key);
  more.onclick = () => {
    const first = grid.children.length;
    showFirst(first + SHOWN_PER_CLICK);
    query("a[href], input", grid.children[first])?.focus();
  };
  const ticks = new Set(draft.ticked);
  const lastTicked = members.findLastIndex(picture => ticks.has(picture.link));
  showFirst(Math.max(shownCounts.get(key) ?? INITIALLY_SHOWN, lastTicked + 1));
  return root;
}

function createFigure(picture) {
  const root = cloneTemplate("#picture"), box = query("input", root);
  root.dataset.link = picture.link;
  if (picture.folder.opens) query("a", root).href = picture.link;
  Object.assign(query("img", root), { src: getImageSource(picture), alt: picture.name });
  query(".file", root).textContent = `${picture.folder.name}/${picture.name}`;
  box.hidden = box.disabled = !data.canMove;
  box.checked = draft.ticked.includes(picture.link);
  box.onchange = () => {
    draft.ticked = draft.ticked.filter(link => link !== picture.link).concat(box.checked ? [picture.link] : []);
    storeDraft();
    drawTicked();
  };
  box.onkeydown = event => {
    if (event.key !== "Enter" || !getVisibleTicks().length) return;
    event.preventDefault();
    query("#destination").focus();
  };
  drawVerdict(root, picture);
  return root;
}

function drawVerdict(root, picture) {
  const percent = `${Math.min(99, Math.floor(100 * picture.confidence))}%${picture.confidence >= 0.99 ? "+" : ""}`;
  root.classList.toggle("doubtful", isDoubtful(picture));
  query(".verdict", root).textContent = state.moved.has(picture.link) ? "moved here"
    : picture.unfamiliar ? `nearest: ${getLabel(state.resolveMerges(picture.cluster))}`
    : isDoubtful(picture) ? `${percent}, or ${getLabel(state.resolveMerges(picture.second))}` : percent;
}

// The first click of a double click has already put another button under the pointer.
query("main > div").addEventListener("click", event => {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
query("#only-doubtful").onchange = () => draw();
query("#move").onsubmit = withNamesCommitted(() => move(query("#destination").value));
query("#undo").onclick = withNamesCommitted(undo);
query("#save").onclick = withNamesCommitted(save);
onkeydown = event => {
  if (event.key === "Escape") query("#save").focus({ preventScroll: true });
  if (event.key === "s" && (event.ctrlKey || event.metaKey)) withNamesCommitted(save)(event);
};
onbeforeunload = event => {
  const isUnderWay = draft.ticked.length || Object.keys(draft.typing).length;
  if (draft.revision !== draft.savedRevision || (isUnderWay && !isDraftStored)) event.preventDefault();
};
onstorage = event => {  // The same page is open in another tab.
  if (event.key !== DRAFT_KEY) return;
  loadDraft();
  draw();
};
loadDraft();
draw();
if (draft.lostEdits) showStatus(`${formatCount(draft.lostEdits, "edit")} of the earlier gallery cannot be made here.`);
draft.lostEdits = 0;
