// Each opening makes a new dialog from the server's HTML, and closing removes it. So an answer that
// comes late has no way into another dialog.

import { flagged, fromTemplate, parse } from "./html.js";
import { showLock } from "./token.js";

const WHO = "wattshed-who";

async function open(button) {
  const dialog = Object.assign(fromTemplate("dialog"), { id: button.dataset.opens });
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  const form = await fetch(button.dataset.from)
    .then(async (response) => parse(await response.text()).querySelector("form"))
    .catch(() => null);
  if (!form) {
    const failure = flagged("bad", "error", "The console does not answer.");
    return dialog.querySelector(".answer").replaceChildren(failure);
  }
  dialog.replaceChildren(form);
  showLock();
  if (form.elements.who) form.elements.who.value = localStorage.getItem(WHO) ?? "";
  form.querySelector("input:not([readonly], [type=hidden], [type=password]), button").focus();
}

document.addEventListener("input", ({ target }) => {
  if (target.matches("dialog [name=who]")) localStorage.setItem(WHO, target.value);
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-opens]")) open(target);
  else if (target.matches("dialog [data-dismisses]")) target.closest("dialog").close();
});
