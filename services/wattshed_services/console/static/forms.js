// Sends forms. An answer is shown only beside the values that it is about.

import "./dialogs.js";
import { flagged, parse } from "./html.js";
import { refresh } from "./live.js";
import { announce } from "./notices.js";
import { authorization, forgetToken, keepToken, keptToken, offerToken } from "./token.js";

const TYPING_PAUSE_MS = 200;
const NO_ANSWER = "The console does not answer.";
const IN_DOUBT = " The change may still be stored, and sending it again makes no second one.";

// By form: what its answer is awaited for. An edit or a newer request takes its place.
const awaited = new WeakMap();
let typingTimer;

function filter(form) {
  clearTimeout(typingTimer);
  const given = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `?${new URLSearchParams(given)}`);
  refresh();
}

function bodyOf(form) {
  const body = new URLSearchParams(new FormData(form));
  body.set("zone", Intl.DateTimeFormat().resolvedOptions().timeZone);
  body.set("minutes_east", -new Date().getTimezoneOffset());
  return body;
}

async function post(path, body, headers = {}) {
  const response = await fetch(path, { method: "POST", body, headers });
  const answer = [...parse(await response.text()).body.childNodes];
  // A proxy's error page is no answer of ours.
  if (!answer.some((node) => node.querySelector?.(".flag"))) throw new Error(response.statusText);
  return { answer, status: response.status, ok: response.ok };
}

function showAnswer(form, answer) {
  const place = form.querySelector(".answer");
  place.replaceChildren(...answer);
  for (const input of form.querySelectorAll("[aria-invalid]")) input.ariaInvalid = null;
  const name = place.querySelector("[data-field]")?.dataset.field;
  const wrong = name === "token" ? form.querySelector(".token input") : form.elements[name];
  if (wrong) Object.assign(wrong, { ariaInvalid: "true" }).focus();
  else if (answer.length) place.scrollIntoView({ block: "nearest" });
}

async function preview(form, path) {
  const request = post(path, bodyOf(form));
  awaited.set(form, request);
  showAnswer(form, [flagged("plain", "asking", "Waiting for the answer…")]);
  const { answer } = await request.catch(() => ({ answer: [flagged("bad", "error", NO_ANSWER)] }));
  if (awaited.get(form) === request) showAnswer(form, answer);
}

async function sendChange(form, body) {
  const token = keptToken() ?? form.querySelector(".token input").value.trim();
  if (keptToken() === null && token && (await offerToken(token)) && form.isConnected) {
    keepToken(token);
  }
  const outcome = await post(form.getAttribute("action"), body, authorization(token));
  if (outcome.status === 401) forgetToken(token);
  return outcome;
}

// Closing the dialog cannot call a change back, so its outcome then goes to a notice.
async function change(form) {
  const [dialog, body] = [form.closest("dialog"), bodyOf(form)];
  const subject = body.get("domain") || body.get("node");
  const about = [form.dataset.about, subject].filter(Boolean).join(": ");
  let notice;
  const keepTrack = () => {
    notice = announce([flagged("plain", "sent", `${about}. Waiting for the answer…`)]);
  };
  awaited.delete(form);
  setBusy(form, true);
  showAnswer(form, [flagged("plain", "sent", "Waiting for the answer. Closing does not undo it.")]);
  dialog.addEventListener("close", keepTrack);
  const { answer, ok } = await sendChange(form, body).catch(() => ({
    answer: [flagged("bad", "error", NO_ANSWER + IN_DOUBT)],
  }));
  dialog.removeEventListener("close", keepTrack);
  setBusy(form, false);
  if (dialog.open && !ok) return showAnswer(form, answer);
  dialog.close();
  const heading = Object.assign(document.createElement("h3"), { textContent: about });
  announce(ok ? answer : [heading, ...answer], notice);
  refresh();
}

function setBusy(form, isBusy) {
  const dismiss = form.querySelector("[data-dismisses]");
  dismiss.textContent = isBusy ? "Close" : "Cancel";
  if (isBusy) dismiss.focus();
  for (const part of form.querySelectorAll(":scope > fieldset, button:not([data-dismisses])")) {
    part.disabled = isBusy;
  }
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter: button } = event;
  event.preventDefault();
  if (form.matches("#filter")) filter(form);
  else if (button.hasAttribute("data-changes")) change(form);
  else preview(form, button.getAttribute("formaction") ?? form.getAttribute("action"));
});

document.addEventListener("input", ({ target: { form } }) => {
  if (form.matches("#filter")) {
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => filter(form), TYPING_PAUSE_MS);
  } else {
    awaited.delete(form);
    showAnswer(form, []);
  }
});
