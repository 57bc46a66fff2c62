// Load the item's photos, and count it as seen once it has been on the screen for longer than a doubled key takes.

import { fetchFile } from "../page/service.js";
import { store } from "./state.js";

const GLANCE_MILLISECONDS = 400;

let loaded = { item: null, addresses: [], isAway: false };

export function loadPhotos({ item, outage }) {
  const isBack = loaded.isAway && !outage && store.state.photos.includes(null);
  loaded.isAway = Boolean(outage);
  if (item === loaded.item && !isBack) return;
  for (const address of loaded.addresses) URL.revokeObjectURL(address);
  loaded = { item, addresses: [], isAway: loaded.isAway };
  for (let at = 0; at < item?.photos; at += 1) load(loaded, at);
}

async function load(own, at) {
  const file = await fetchFile(`api/items/${own.item.id}/photos/${at}`);
  const isCurrent = () => own === loaded && own.item === store.state.item;
  if (!isCurrent()) return;
  const address = file && URL.createObjectURL(file);
  if (address) own.addresses.push(address);
  await store.update({ photos: Object.assign([...store.state.photos], { [at]: address }) });
  if (at === 0 && address) setTimeout(() => isCurrent() && store.update({ isSeen: true }), GLANCE_MILLISECONDS);
}
