// Calls to the server.

export async function call(path, body) {
  const options = body ? { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) } : {};
  const response = await fetch(path, options).catch(() => null);
  if (response?.ok) return response.json();
  if (!response) throw Object.assign(new Error("the server is gone; run the command again and open its new address"), { isOffline: true });
  const answer = await response.json().catch(() => null);
  throw new Error(answer?.error ?? `the server answered ${response.status}; see its terminal`);
}
