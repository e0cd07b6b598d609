// Draws the draft, and turns what the user does into edits. Names reach the page only as text, never as markup.

const FIRST_SHOWN = 16, SHOWN_AT_ONCE = 200, MOST_PAIRS = 6;
const one = (selector, root = document) => root.querySelector(selector);
const shownCounts = new Map();

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const isAsPredicted = picture => !picture.unfamiliar && !state.moved.has(picture.id);
const hasSecondChoice = picture => picture.second !== null && state.home(picture.second) !== state.home(picture.cluster);
const isDoubtful = picture => picture.confidence < data.doubtfulBelow && isAsPredicted(picture) && hasSecondChoice(picture);
const passesFilter = picture => !one("#only-doubtful").checked || isDoubtful(picture);
const visibleTicks = () => draft.ticked.filter(id => passesFilter(pictures[id]));

// Pairs of clusters, by the share of each one's pictures that have the other as their second choice.
function mostAlike() {
  const shares = new Map();
  for (const [key, members] of state.members) {
    for (const picture of members.filter(isAsPredicted).filter(hasSecondChoice)) {
      const pair = `${key} ${state.home(picture.second)}`;
      shares.set(pair, (shares.get(pair) ?? 0) + 1 / members.length);
    }
  }
  return [...shares].map(([pair, share]) => [...pair.split(" ").map(Number), share])
    .map(([first, second, share]) => [first, second, Math.min(share, shares.get(`${second} ${first}`) ?? 0)])
    .filter(([first, second, share]) => first < second && share > 0)
    .sort((a, b) => b[2] - a[2]).slice(0, MOST_PAIRS);
}

// Edits. Each returns whether it was made, and otherwise says why not.

function rename(key, text) {
  const name = text.trim(), other = find(name), before = state.names.get(key);
  if (name === before) return true;
  if (other !== undefined && other !== key) {
    if (confirm(`Another cluster is called ${label(other)}. Merge the two?`)) return merge(other, key);
    return refuse("The name was not changed.");
  }
  if (!name && (isNew(key) || data.namesAreNeeded)) return refuse("This cluster needs a name.");
  if (whyNotAName(name)) return refuse(whyNotAName(name));
  addEdit({ key, name });
  // Not a whole redraw, which would take away the control that the user is moving on to.
  drawOverview();
  for (const root of document.querySelectorAll(`#cluster-${key}`)) drawHeading(root, key);
  for (const figure of document.querySelectorAll("figure")) drawVerdict(figure, pictures[figure.dataset.id]);
  return true;
}

function merge(key, other) {
  if (!state.names.has(key) || !state.names.has(other) || other === key) return refuse("Choose another cluster from the list.");
  const name = state.names.get(key) || state.names.get(other);
  takeTyping(`merge-${key}`);
  if (isNew(key)) [key, other] = [other, key];  // The one that has a number keeps it.
  addEdit({ key, absorb: other, name });
  draw(key);
  return true;
}

function split(key, pieces) {
  addEdit({ key, pieces });
  draw(key);
}

function move(text) {
  const name = text.trim(), key = find(name), ids = visibleTicks();
  if (key === undefined && !name) return refuse("Type where the pictures should go.");
  if (key === undefined && whyNotAName(name)) return refuse(whyNotAName(name));
  const from = one("figure :checked")?.closest("section").dataset.key;
  draft.ticked = draft.ticked.filter(id => !ids.includes(id));
  takeTyping("destination");
  addEdit({ move: ids, ...(key === undefined ? { key: newKey(), name } : { key }) });
  draw(from);
  return true;
}

function save() {
  for (const [key, text] of typedIn("merge")) {
    if (text.trim() && !merge(key, find(text))) return;
  }
  if (visibleTicks().length && draft.typing.destination?.trim() && !move(draft.typing.destination)) return;
  const left = draft.ticked.length ? ` Not moved: ${count(draft.ticked.length, "ticked picture")}.` : "";
  if (!draft.revision) return say(`There is nothing to save yet.${left}`);
  const file = new Blob([JSON.stringify(editsFile(), null, 1)], { type: "application/json" });
  element("a", { href: URL.createObjectURL(file), download: "fbcc-edits.json" }).click();
  draft.savedRevision = draft.revision;
  keepDraft();
  say(`Saved as fbcc-edits.json, among your downloads.${left}`);
}

function undo() {
  if (!draft.edits.length) return say("There is nothing to undo.");
  setEdits(draft.edits.slice(0, -1));
  draw();
}

// Typing. A field's text is in the draft, under the field's id, until it has become an edit.

function bindTyping(input, id, text = "") {
  Object.assign(input, { id, value: draft.typing[id] ?? text });
  input.oninput = () => {
    draft.typing[id] = input.value;
    keepDraft();
  };
}

function takeTyping(id) {
  delete draft.typing[id];
  keepDraft();
}

function typedIn(field) {
  return [...state.names.keys()].map(key => [key, draft.typing[`${field}-${key}`]]).filter(([, text]) => text !== undefined);
}

function commitName(key) {
  const text = draft.typing[`name-${key}`];
  if (text === undefined) return true;
  takeTyping(`name-${key}`);
  if (rename(key, text)) return true;
  for (const input of document.querySelectorAll(`#name-${key}`)) input.value = state.names.get(key);
  return false;
}

// A handler that first takes in any typed name, so that no action works on names that the user has already changed.
const afterNames = action => event => {
  event.preventDefault();
  if (typedIn("name").every(([key]) => commitName(key))) action();
};

// Redrawing between a press and its release would move or replace the thing that is being clicked.
let isPressed = false;
onmousedown = () => { isPressed = true; };
onmouseup = ondragend = () => { isPressed = false; };

function afterClick(action) {
  if (isPressed) addEventListener("mouseup", () => setTimeout(action), { once: true });
  else action();
}

// Drawing

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const say = text => { one("#status").textContent = text; };
const copyOf = template => one(template).content.firstElementChild.cloneNode(true);
const sourceOf = picture => picture.thumbnail ? `data:image/jpeg;base64,${picture.thumbnail}` : picture.link;

function refuse(reason) {
  say(reason);
  return false;
}

function sections() {
  const filtered = [...state.members].map(([key, members]) => [key, members.filter(passesFilter)]);
  return filtered.filter(([, members]) => members.length);
}

function draw(focused) {
  drawOverview();
  bindTyping(one("#destination"), "destination");
  one("#clusters").replaceChildren(...sections().map(([key, members]) => section(key, members)));
  one("#no-doubts").hidden = sections().length > 0;
  if (focused !== undefined) one(`#cluster-${focused} h2`)?.focus();
}

function drawOverview() {
  const visible = new Map(sections());
  const jump = (key, ...content) => element("a", { href: `#cluster-${key}` }, ...content);
  one("#index").replaceChildren(...[...visible].map(([key, members]) => element("li", {}, jump(
    key,
    element("img", { src: sourceOf(members[0]), alt: "", loading: "lazy" }),
    element("span", {}, label(key), element("small", {}, count(members.length, "picture"))),
  ))));
  const pairs = visible.size > 2 ? mostAlike().filter(([first, second]) => visible.has(first) && visible.has(second)) : [];
  one("#alike").hidden = !pairs.length;
  one("#alike ul").replaceChildren(...pairs.map(([first, second]) => element(
    "li", {}, jump(first, label(first)), " and ", jump(second, label(second)), " ",
    element("button", { onclick: afterNames(() => merge(first, second)), ariaLabel: `Merge ${label(first)} and ${label(second)}` }, "Merge"),
  )));
  one("#labels").replaceChildren(...[...state.names.keys()].map(key => element("option", { value: label(key) })));
  drawTicked();
  say(draft.edits.length ? count(draft.edits.length, "edit") : count(pictures.length, "picture"));
}

function drawTicked() {
  const ticks = visibleTicks().length;
  one("#move").hidden = !ticks;
  one("#ticked").textContent = `Move ${count(ticks, "picture")} to`;
}

function drawHeading(root, key) {
  const members = state.members.get(key), doubtful = members.filter(isDoubtful).length;
  const number = key >= 0 && state.names.get(key) ? `cluster ${key}, ` : "";
  one("h2 span", root).textContent = label(key);
  one("h2 small", root).textContent = number + count(members.length, "picture") + (doubtful ? `, ${doubtful} doubtful` : "");
  one(".split-note", root).hidden = !state.splits.has(key);
}

function drawSplit(form, key) {
  const pieces = one("input", form), isPlanned = state.splits.has(key);
  form.hidden = mostPieces(key) < 2;
  Object.assign(pieces, { max: mostPieces(key), value: state.splits.get(key) ?? 2, disabled: isPlanned });
  one("button", form).textContent = isPlanned ? "Keep whole" : "Split";
  form.onsubmit = afterNames(() => split(key, isPlanned ? 1 : pieces.valueAsNumber));
}

function section(key, members) {
  const root = copyOf("#section"), grid = one(".grid", root), more = one(".more", root);
  const name = one(".name input", root), partner = one(".merge input", root);
  if (one("#only-doubtful").checked) members.reverse();
  const show = number => {
    shownCounts.set(key, number);
    grid.append(...members.slice(grid.children.length, number).map(figure));
    more.hidden = number >= members.length;
    more.textContent = `Show more (${count(members.length - number, "picture")} left)`;
  };
  root.dataset.key = key;
  root.id = `cluster-${key}`;
  drawHeading(root, key);
  one(".tools", root).hidden = key === UNFAMILIAR;
  bindTyping(name, `name-${key}`, state.names.get(key));
  bindTyping(partner, `merge-${key}`);
  name.onblur = () => {
    if (document.activeElement !== name) afterClick(() => commitName(key));  // Not if only the window lost the focus.
  };
  one(".name", root).onsubmit = afterNames(() => {});
  one(".merge", root).onsubmit = afterNames(() => merge(key, find(partner.value)));
  drawSplit(one(".split", root), key);
  more.onclick = () => {
    const first = grid.children.length;
    show(first + SHOWN_AT_ONCE);
    one("a[href], input", grid.children[first])?.focus();
  };
  const ticks = new Set(draft.ticked);
  show(Math.max(shownCounts.get(key) ?? FIRST_SHOWN, members.findLastIndex(picture => ticks.has(picture.id)) + 1));
  return root;
}

function figure(picture) {
  const root = copyOf("#picture"), box = one("input", root);
  root.dataset.id = picture.id;
  if (picture.folder.opens) one("a", root).href = picture.link;
  Object.assign(one("img", root), { src: sourceOf(picture), alt: picture.name });
  one(".file", root).textContent = `${picture.folder.name}/${picture.name}`;
  box.hidden = box.disabled = !data.canMove;
  box.checked = draft.ticked.includes(picture.id);
  box.onchange = () => {
    draft.ticked = box.checked ? [...draft.ticked, picture.id] : draft.ticked.filter(id => id !== picture.id);
    keepDraft();
    drawTicked();
  };
  box.onkeydown = event => {
    if (event.key !== "Enter" || !visibleTicks().length) return;
    event.preventDefault();
    one("#destination").focus();
  };
  drawVerdict(root, picture);
  return root;
}

function drawVerdict(root, picture) {
  const percent = `${Math.min(99, Math.floor(100 * picture.confidence))}%${picture.confidence >= 0.99 ? "+" : ""}`;
  root.classList.toggle("doubtful", isDoubtful(picture));
  one(".verdict", root).textContent = state.moved.has(picture.id) ? "moved here"
    : picture.unfamiliar ? `nearest: ${label(state.home(picture.cluster))}`
    : isDoubtful(picture) ? `${percent}, or ${label(state.home(picture.second))}` : percent;
}

one("#only-doubtful").onchange = () => draw();
one("#move").onsubmit = afterNames(() => move(one("#destination").value));
one("#undo").onclick = afterNames(undo);
one("#save").onclick = afterNames(save);
onkeydown = event => {
  if (event.key === "Escape") one("#save").focus({ preventScroll: true });
  if (event.key === "s" && (event.ctrlKey || event.metaKey)) afterNames(save)(event);
};
onbeforeunload = event => {
  const isUnderWay = draft.ticked.length || Object.keys(draft.typing).length;
  if (draft.revision !== draft.savedRevision || (isUnderWay && !isKept)) event.preventDefault();
};
onstorage = event => {  // The same page is open in another tab.
  if (event.key !== DRAFT_KEY) return;
  loadDraft();
  draw();
};
loadDraft();
draw();
