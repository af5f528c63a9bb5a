// The server holds the job. Nothing is shown as done until it has answered.
import { byId } from "./dom.js";

export let state = null;
export let isBusy = false;
const listeners = [];
const STOPPED = "Foretell does not answer, so nothing more was saved. Is it still running?";

export const onChange = (listener) => listeners.push(listener);

export function say(text, isError = false) {
  byId("message").textContent = text;
  byId("message").classList.toggle("error", isError);
}

async function request(path, options) {
  try {
    const response = await fetch(path, options);
    return { ok: response.ok, status: response.status, body: await response.json() };
  } catch {
    return { ok: false, body: { detail: STOPPED } };
  }
}

export async function get(path) {
  const { ok, body } = await request(path);
  if (!ok) say(body.detail, true);
  return ok ? body : null;
}

function show(next) {
  state = next;
  say(state.last ?? "");
  listeners.forEach((listener) => listener());
}

export async function refresh() {
  const before = state;
  const next = await get("state");
  // An action that was answered meanwhile has given a newer one.
  if (next && state === before && next.version !== state?.version) show(next);
}

// Return whether it was done. A key that comes during a request was meant for no known text.
export async function act(action, fields = {}) {
  if (isBusy) return false;
  isBusy = true;
  const body = JSON.stringify({ action, version: state.version, ...fields });
  const answer = await request("action", { method: "POST", body });
  if (answer.status === 409) await refresh();
  isBusy = false;
  if (answer.ok) show(answer.body);
  else say(answer.body.detail, true);
  return answer.ok;
}
