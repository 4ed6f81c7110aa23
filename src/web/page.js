// Refreshes the page in place, so that the reader keeps their scroll position and their typing.
"use strict";

const root = document.documentElement;
const seconds = Number(root.dataset.refresh);

async function refresh() {
  const selecting = !getSelection().isCollapsed;
  if (!document.hidden && !selecting) {
    let lost = false;
    try {
      const reply = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
      if (!reply.ok) throw new Error(reply.statusText);
      const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
      for (const id of ["state", "main"]) {
        document.getElementById(id).replaceChildren(...fresh.getElementById(id).childNodes);
      }
      root.dataset.refreshed = Number(root.dataset.refreshed ?? 0) + 1;
    } catch {
      lost = true;
    }
    document.getElementById("lost").hidden = !lost;
  }
  setTimeout(refresh, seconds * 1000);
}

setTimeout(refresh, seconds * 1000);
