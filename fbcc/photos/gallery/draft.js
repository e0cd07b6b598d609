// The draft is all that the user has done: a list of edits, the ticks, and any text that is being typed. The clusters
// follow from the model's answers and the edits, so undoing is dropping the last edit. The browser keeps the draft.

const UNFAMILIAR = "unfamiliar";
const data = JSON.parse(document.querySelector("#data").textContent);
const pictures = new Map(data.pictures.map(row => {
  const [folderIndex, fileLink, name, thumbnail, cluster, confidence, second, unfamiliar] = row;
  const folder = data.folders[folderIndex], link = `${folder.link}/${fileLink}`;
  return [link, { link, folder, name, thumbnail, cluster, confidence, second, unfamiliar }];
}));

const DRAFT_KEY = `fbcc gallery ${data.id}`;
// This holds the key of the last draft that a gallery of this model had in this file.
const FILE_KEY = `fbcc gallery of ${data.model} at ${location.pathname}`;
let draft, state;
let isDraftStored = true;

function loadDraft() {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
  draft = { id, revision: 0, savedRevision: 0, edits: [], ticked: [], typing: {} };
  try {
    const lastKey = localStorage.getItem(FILE_KEY) ?? DRAFT_KEY, stored = JSON.parse(localStorage.getItem(lastKey));
    if (lastKey === DRAFT_KEY) Object.assign(draft, stored);
    else if (stored) takeOver(stored);
  } catch {
    isDraftStored = false;
  }
  state = replayEdits();
}

// Takes over what the model lacks from the draft of a gallery that this one has replaced.
function takeOver(old) {
  const { revision, numbers } = data.applied[old.id] ?? { revision: 0, numbers: {} };
  const translate = key => numbers[key] ?? key;
  const keys = new Set(Object.keys(data.clusters).map(Number));
  const waiting = old.edits.filter(edit => edit.revision > revision);
  for (const edit of waiting.map(edit => ({ ...edit, key: translate(edit.key) }))) {
    if ("absorb" in edit) edit.absorb = translate(edit.absorb);
    if (edit.move) edit.move = edit.move.filter(link => pictures.has(link));
    if (edit.move?.length && "name" in edit && isNew(edit.key)) keys.add(edit.key);
    if (!keys.has(edit.key) || !keys.has(edit.absorb ?? edit.key) || edit.move?.length === 0) continue;
    draft.edits.push(edit);
  }
  Object.assign(draft, { ticked: old.ticked.filter(link => pictures.has(link)), typing: old.typing });
  if (draft.edits.length) draft.revision = old.revision;
  draft.lostEdits = waiting.length - draft.edits.length;
  storeDraft();
}

function storeDraft() {
  try {
    localStorage.setItem(DRAFT_KEY, JSON.stringify(draft));
    localStorage.setItem(FILE_KEY, DRAFT_KEY);
  } catch {  // Storage is switched off, or full.
    isDraftStored = false;
  }
}

function setEdits(edits) {
  Object.assign(draft, { edits, revision: draft.revision + 1 });
  state = replayEdits();
  storeDraft();
}

const addEdit = edit => setEdits([...draft.edits, { ...edit, revision: draft.revision + 1 }]);

function replayEdits() {
  const names = new Map(Object.entries(data.clusters).map(([number, name]) => [Number(number), name]));
  const mergedInto = new Map(), moved = new Map(), splits = new Map();
  const resolveMerges = key => mergedInto.has(key) ? resolveMerges(mergedInto.get(key)) : key;
  for (const edit of draft.edits) {
    if ("name" in edit) names.set(edit.key, edit.name);
    for (const link of edit.move ?? []) moved.set(link, edit.key);
    if (edit.pieces > 1) splits.set(edit.key, edit.pieces);
    if (edit.pieces === 1) splits.delete(edit.key);
    if ("absorb" in edit) {
      splits.delete(edit.absorb);
      names.delete(edit.absorb);
      mergedInto.set(edit.absorb, edit.key);
    }
  }
  const members = new Map([...names.keys(), UNFAMILIAR].map(key => [key, []]));
  for (const [link, key] of moved) members.get(resolveMerges(key)).push(pictures.get(link));
  for (const picture of pictures.values()) {
    const key = picture.unfamiliar ? UNFAMILIAR : resolveMerges(picture.cluster);
    if (!moved.has(picture.link)) members.get(key).push(picture);
  }
  return { names, mergedInto, moved, splits, resolveMerges, members };
}

// A cluster that was made on this page has a negative key, which no other ever gets.
const isNew = key => key < 0;
const makeNewKey = () => -1 - draft.revision;
const getLabel = key => key === UNFAMILIAR ? "Unfamiliar" : state.names.get(key) || `cluster ${key}`;

// The number of pieces into which the model's memory can split a cluster, with those that were merged into it.
const getMaxPieces = key => Object.entries(data.mostPieces)
  .reduce((sum, [number, pieces]) => sum + (state.resolveMerges(Number(number)) === key ? pieces : 0), 0);

// These three follow the model's own rules for names.
const foldName = text => [...text]
  .map(letter => data.foldings[letter] ?? letter.toLowerCase()).join("").trim().replace(/ +/g, " ").normalize();

function findCluster(text) {
  const keys = [...state.names.keys()];
  const folded = foldName(text);
  const isAlike = key => folded === foldName(getLabel(key)) || (!isNew(key) && folded === `cluster ${key}`);
  return keys.find(key => getLabel(key) === text.trim()) ?? keys.find(isAlike);
}

function getNameError(text) {
  if (/^cluster [0-9]+$/.test(foldName(text))) return `"${text}" can only mean a cluster with that number.`;
  if (foldName(text) === UNFAMILIAR) return `"${text}" is kept for pictures that are in no cluster.`;
  if (/[\p{Cc}\p{Cs}]/u.test(text)) return "A name cannot hold a tab or a line break.";
}

function buildEditsFile() {
  const { names, mergedInto, moved, splits, resolveMerges } = state;
  const moves = [...moved].map(([link, key]) => (
    { link, to: resolveMerges(key), counted_in: data.wereLearned ? pictures.get(link).cluster : null }
  ));
  return {
    model: data.model,
    page: location.href,
    draft: draft.id,
    revision: draft.revision,
    seen: data.clusters,
    names: Object.fromEntries(names),
    merges: Object.fromEntries([...mergedInto.keys()].map(key => [key, resolveMerges(key)])),
    splits: Object.fromEntries(splits),
    moves,
  };
}
