// Load the item's photos, and count it as seen once it has been on the screen for longer than a doubled key takes.

import { fetchFile } from "../page/service.js";
import { store } from "./state.js";

const GLANCE_MILLISECONDS = 400;

let loaded = { item: null, addresses: [] };
let ahead = new Map(); // The likely next items' main photos, since a large one is slow to decode.
let wasAway = false;

const fetchPhoto = (id, at) => fetchFile(`api/items/${id}/photos/${at}`);

export function loadPhotos({ item, photos, outage }) {
  const isBack = wasAway && !outage && photos.includes(null);
  wasAway = Boolean(outage);
  if (item === loaded.item && !isBack) return;
  for (const address of loaded.addresses) URL.revokeObjectURL(address);
  loaded = { item, addresses: [] };
  for (let at = 0; at < item?.photos; at += 1) load(loaded, at);
}

async function load(own, at) {
  const file = (at === 0 && (await ahead.get(own.item.id))) || (await fetchPhoto(own.item.id, at));
  const isCurrent = () => own === loaded && own.item === store.state.item;
  if (!isCurrent()) return;
  const address = file && URL.createObjectURL(file);
  if (address) own.addresses.push(address);
  await store.update({ photos: Object.assign([...store.state.photos], { [at]: address }) });
  if (at === 0 && address) setTimeout(() => isCurrent() && seen(), GLANCE_MILLISECONDS);
}

function seen() {
  store.update({ isSeen: true });
  ahead = new Map(store.state.upcoming.map((id) => [id, ahead.get(id) ?? fetchPhoto(id, 0)]));
}
