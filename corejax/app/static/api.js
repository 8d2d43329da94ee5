// Calls to the server, and a way to build elements in which names always stay text.

export async function call(path, body) {
  const options = body ? { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) } : {};
  const response = await fetch(path, options).catch(() => null);
  if (response?.ok) return response.json();
  const answer = await response?.json().catch(() => null);
  throw new Error(answer?.error ?? "the server is gone; run the command again and open its new address");
}

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const byId = (id) => document.getElementById(id);
