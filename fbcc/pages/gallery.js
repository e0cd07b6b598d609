"use strict";
// The page is drawn from the model's answers and a list of the user's edits, so undoing is dropping the last edit.
// Names reach the page only as text, never as markup.

const FIRST_SHOWN = 16, SHOWN_AT_ONCE = 200, MOST_PAIRS = 6;
const UNFAMILIAR = "unfamiliar";
const one = (selector, root = document) => root.querySelector(selector);
const data = JSON.parse(one("#data").textContent);
const pictures = data.pictures.map(([folder, link, name, thumbnail, cluster, confidence, second, unfamiliar], id) => (
  { id, folder: data.folders[folder], link, name, thumbnail, cluster, confidence, second, unfamiliar }
));
const edits = [], ticked = new Set(), shown = new Map();
let state, saved = "[]";

// The state

function replay() {
  const names = new Map(data.clusters.map(each => [each.number, each.name]));
  const mergedInto = new Map(), moved = new Map();
  const home = key => mergedInto.has(key) ? home(mergedInto.get(key)) : key;
  for (const edit of edits) {
    if ("name" in edit) names.set(edit.key, edit.name);
    for (const id of edit.move ?? []) moved.set(id, edit.key);
    if ("absorb" in edit) {
      names.set(edit.key, names.get(edit.key) || names.get(edit.absorb));
      names.delete(edit.absorb);
      mergedInto.set(edit.absorb, edit.key);
    }
  }
  const members = new Map([...names.keys(), UNFAMILIAR].map(key => [key, []]));
  for (const [id, key] of moved) members.get(home(key)).push(pictures[id]);
  for (const each of pictures) {
    if (!moved.has(each.id)) members.get(each.unfamiliar ? UNFAMILIAR : home(each.cluster)).push(each);
  }
  return { names, mergedInto, moved, home, members };
}

// A cluster that was made on this page has a negative key, until the model gives it a number.
const isNew = key => key < 0;
const label = key => key === UNFAMILIAR ? "Unfamiliar" : state.names.get(key) || `cluster ${key}`;
const folded = text => text.trim().toLowerCase().normalize();
const find = text => [...state.names.keys()].find(key => [folded(label(key)), `cluster ${key}`].includes(folded(text)));
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const secondChoice = each => each.second !== null && state.home(each.second) !== state.home(each.cluster);
const isDoubtful = each => each.confidence < data.doubtfulBelow && !state.moved.has(each.id) && secondChoice(each);

// Pairs of clusters, by the share of each one's pictures that have the other as their second choice.
function mostAlike() {
  const shares = new Map();
  for (const [key, members] of state.members) {
    for (const each of members.filter(each => key !== UNFAMILIAR && !state.moved.has(each.id) && secondChoice(each))) {
      const pair = `${key} ${state.home(each.second)}`;
      shares.set(pair, (shares.get(pair) ?? 0) + 1 / members.length);
    }
  }
  return [...shares].map(([pair, share]) => [...pair.split(" ").map(Number), share])
    .map(([first, second, share]) => [first, second, Math.min(share, shares.get(`${second} ${first}`) ?? 0)])
    .filter(([first, second, share]) => first < second && share > 0)
    .sort((a, b) => b[2] - a[2]).slice(0, MOST_PAIRS);
}

// Edits

function rename(key, input) {
  const name = input.value.trim(), other = find(name);
  if (name === state.names.get(key)) return;
  if (other !== undefined && other !== key) {
    const question = `Another cluster is called ${label(other)}. Merge the two?`;
    input.value = state.names.get(key);
    if (confirm(question)) merge(other, key);
  } else if (/^cluster \d+$/.test(folded(name)) || (isNew(key) && !name)) {
    input.value = state.names.get(key);
    say("Choose another name.");
  } else {
    // Not a whole redraw, which would take away the control that the user is moving on to.
    edits.push({ key, name });
    state = replay();
    drawOverview();
    drawHeading(one(`#cluster-${key}`), key);
    for (const figure of document.querySelectorAll("figure")) drawVerdict(figure, pictures[figure.dataset.id]);
  }
}

function merge(key, other) {
  if (other === undefined || other === key) return say("Choose another cluster from the list.");
  if (isNew(key)) [key, other] = [other, key];
  edits.push({ key, absorb: other });
  draw(key);
}

function move(text) {
  const key = find(text), fresh = { key: -1 - edits.length, name: text.trim() };
  if (key === undefined && /^(cluster \d+)?$/.test(folded(text))) return say("There is no such cluster.");
  const from = one("figure :checked")?.closest("section").dataset.key;
  edits.push({ move: [...ticked], ...(key === undefined ? fresh : { key }) });
  ticked.clear();
  one("#destination").value = "";
  draw(from);
}

function save() {
  const kept = data.clusters.filter(each => state.names.has(each.number));
  const absorbed = [...state.mergedInto.keys()].filter(key => !isNew(key));
  const record = {
    model: data.model,
    merges: absorbed.map(key => [state.home(key), key]),
    names: Object.fromEntries(kept.map(each => [each.number, state.names.get(each.number)]).filter(
      ([number, name], place) => name !== kept[place].name || absorbed.some(key => state.home(key) === number)
    )),
    moves: [...state.moved].map(([id, key]) => ({
      path: `${pictures[id].folder.path}/${pictures[id].name}`,
      name: isNew(state.home(key)) ? label(state.home(key)) : `cluster ${state.home(key)}`,
    })),
  };
  const file = new Blob([JSON.stringify(record, null, 1)], { type: "application/json" });
  element("a", { href: URL.createObjectURL(file), download: "fbcc-edits.json" }).click();
  saved = JSON.stringify(edits);
  say("Saved as fbcc-edits.json, among your downloads.");
}

// Drawing

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const say = text => { one("#status").textContent = text; };
const copyOf = template => one(template).content.firstElementChild.cloneNode(true);
const linkTo = each => `${each.folder.link}/${each.link}`;
const sourceOf = each => each.thumbnail ? `data:image/jpeg;base64,${each.thumbnail}` : linkTo(each);
const filled = () => [...state.members].filter(([, members]) => members.length);

function draw(focused) {
  state = replay();
  drawOverview();
  one("#clusters").replaceChildren(...filled().map(([key, members]) => section(key, members)));
  if (focused !== undefined) one(`#cluster-${focused} h2`)?.focus();
}

function drawOverview() {
  const jump = (key, ...content) => element("a", { href: `#cluster-${key}` }, ...content);
  one("#index").replaceChildren(...filled().map(([key, members]) => element("li", {}, jump(
    key,
    element("img", { src: sourceOf(members[0]), alt: "", loading: "lazy" }),
    element("span", {}, label(key), element("small", {}, count(members.length, "picture"))),
  ))));
  const pairs = filled().length > 2 ? mostAlike() : [];
  one("#alike").hidden = !pairs.length;
  one("#alike ul").replaceChildren(...pairs.map(([first, second]) => element(
    "li", {}, jump(first, label(first)), " and ", jump(second, label(second)), " ",
    element("button", { onclick: () => merge(first, second), ariaLabel: `Merge ${label(first)} and ${label(second)}` }, "Merge"),
  )));
  one("#labels").replaceChildren(...[...state.names.keys()].map(key => element("option", { value: label(key) })));
  one("#undo").disabled = one("#save").disabled = !edits.length;
  drawTicked();
  say(edits.length ? count(edits.length, "edit") : count(pictures.length, "picture"));
}

function drawTicked() {
  one("#move").hidden = !ticked.size;
  one("#ticked").textContent = `Move ${count(ticked.size, "picture")} to`;
}

function drawHeading(root, key) {
  const members = state.members.get(key), doubtful = key === UNFAMILIAR ? 0 : members.filter(isDoubtful).length;
  const number = key >= 0 && state.names.get(key) ? `cluster ${key}, ` : "";
  one("h2 span", root).textContent = label(key);
  one("h2 small", root).textContent = number + count(members.length, "picture") + (doubtful ? `, ${doubtful} doubtful` : "");
}

function section(key, all) {
  const root = copyOf("#section"), grid = one(".grid", root), more = one(".more", root), name = one(".name input", root);
  const members = one("#only-doubtful").checked ? all.filter(isDoubtful).reverse() : all;
  const submitted = action => event => { event.preventDefault(); action(); };
  const show = number => {
    shown.set(key, number);
    grid.append(...members.slice(grid.children.length, number).map(figure));
    more.hidden = number >= members.length;
    more.textContent = `Show more (${count(members.length - number, "picture")} left)`;
  };
  root.id = `cluster-${root.dataset.key = key}`;
  drawHeading(root, key);
  one(".tools", root).hidden = key === UNFAMILIAR;
  name.value = state.names.get(key) ?? "";
  name.onchange = () => rename(key, name);
  one(".name", root).onsubmit = submitted(() => {});
  one(".merge", root).onsubmit = submitted(() => merge(key, find(one(".merge input", root).value)));
  more.onclick = () => {
    const first = grid.children.length;
    show(first + SHOWN_AT_ONCE);
    one("a", grid.children[first]).focus();
  };
  show(shown.get(key) ?? FIRST_SHOWN);
  return root;
}

function figure(each) {
  const root = copyOf("#picture"), box = one("input", root);
  root.dataset.id = each.id;
  Object.assign(one("a", root), { href: linkTo(each), title: `${each.folder.path}/${each.name}` });
  Object.assign(one("img", root), { src: sourceOf(each), alt: each.name });
  one(".file", root).textContent = `${each.folder.path.split("/").pop()}/${each.name}`;
  box.checked = ticked.has(each.id);
  box.onchange = () => { box.checked ? ticked.add(each.id) : ticked.delete(each.id); drawTicked(); };
  box.onkeydown = event => { if (event.key === "Enter" && ticked.size) { event.preventDefault(); one("#destination").focus(); } };
  drawVerdict(root, each);
  return root;
}

function drawVerdict(root, each) {
  const percent = `${Math.min(99, Math.floor(100 * each.confidence))}%${each.confidence >= 0.99 ? "+" : ""}`;
  root.classList.toggle("doubtful", isDoubtful(each) && !each.unfamiliar);
  one(".verdict", root).textContent = state.moved.has(each.id) ? "moved here"
    : each.unfamiliar ? `nearest: ${label(state.home(each.cluster))}`
    : isDoubtful(each) ? `${percent}, or ${label(state.home(each.second))}` : percent;
}

one("#only-doubtful").onchange = () => draw();
one("#move").onsubmit = event => { event.preventDefault(); move(one("#destination").value); };
one("#undo").onclick = () => { edits.pop(); draw(); };
one("#save").onclick = save;
onbeforeunload = event => { if (JSON.stringify(edits) !== saved) event.preventDefault(); };
draw();
