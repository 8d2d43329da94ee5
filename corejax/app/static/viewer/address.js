// What a reload keeps: the place, the tracks and the chosen class. They live in the page's address, after the #.

const kept = new URLSearchParams(location.hash.slice(1));
let timer;

function write() {
  history.replaceState(null, "", `#${kept}`);
}

// An address that is pasted over this one differs only after the #, so the browser would not load it.
addEventListener("hashchange", () => { clearTimeout(timer); location.reload(); });

export const recall = (name) => kept.get(name);

// Browsers refuse many changes a second, so those that come at every frame are written when they stop.
export function remember(values, { isFrequent = false } = {}) {
  for (const [name, value] of Object.entries(values)) kept.set(name, value);
  clearTimeout(timer);
  if (isFrequent) timer = setTimeout(write, 150);
  else write();
}
