// The token that allows changes. It is kept only once the console has said that it is right, and
// no answer to a change ever stores it, so none can undo Lock changes.

import { flagged } from "./html.js";
import { announce } from "./notices.js";

const KEY = "wattshed-token";

export const keptToken = () => localStorage.getItem(KEY);

export function authorization(token) {
  return /^[!-~]+$/.test(token ?? "") ? { Authorization: `Bearer ${token}` } : {};
}

// Gives whether it is right, and throws if the console does not say.
export async function offerToken(token) {
  const { status } = await fetch("/token", { method: "POST", headers: authorization(token) });
  if (![204, 401, 403].includes(status)) throw new Error(`status ${status}`);
  if (status !== 204) forgetToken(token);
  return status === 204;
}

export function keepToken(token) {
  localStorage.setItem(KEY, token);
  showLock();
}

export function forgetToken(token) {
  if (token === keptToken()) localStorage.removeItem(KEY);
  showLock();
}

export function showLock() {
  const hasToken = keptToken() !== null;
  for (const field of document.querySelectorAll(".token")) field.hidden = hasToken;
  document.getElementById("lock")?.toggleAttribute("hidden", !hasToken);
}

// It comes after the #, which a browser sends to no server.
async function takeTokenFromAddress() {
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (token === null) return false;
  history.replaceState(null, "", location.pathname + location.search);
  const isRight = await offerToken(token).catch(() => null);
  const fault = isRight === null ? "could not be checked" : "is not this console’s";
  if (isRight) keepToken(token);
  else announce([flagged("bad", "error", `The token in the address ${fault}, and was not kept.`)]);
  return true;
}

// `wattshed up` makes a new token at each start.
async function checkKeptToken() {
  if (keptToken() === null || (await offerToken(keptToken()).catch(() => true))) return;
  announce([flagged("stale", "locked", "The token that this browser kept is no longer right.")]);
}

document.getElementById("lock")?.addEventListener("click", () => forgetToken(keptToken()));
addEventListener("storage", showLock);
addEventListener("hashchange", takeTokenFromAddress);
showLock();
takeTokenFromAddress().then((wasGiven) => wasGiven || checkKeptToken());
