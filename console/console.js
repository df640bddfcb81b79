// Every page works without this. It keeps the parts marked `data-live` current, and adds the key `/`.
"use strict";

/** @returns {Promise<void>} */
async function refresh() {
  const { source, every } = document.getElementById("main")?.dataset ?? {};
  if (!source) return;
  if (!document.hidden || !every) {
    const reply = await fetch(source).catch(() => null);
    if (reply?.status === 401) return location.assign("/sign-in");
    const text = reply?.ok ? await reply.text().catch(() => null) : null;
    document.getElementById("offline")?.toggleAttribute("hidden", text !== null);
    const fresh = new DOMParser().parseFromString(text ?? "", "text/html");
    for (const part of document.querySelectorAll("[data-live]")) {
      const next = fresh.getElementById(part.id);
      const isInUse = part.matches(":focus-within") || part.querySelector(":popover-open");
      if (next && !isInUse && !next.isEqualNode(part)) part.replaceWith(next);
    }
    if (text !== null && !fresh.getElementById("main")?.dataset.source) return;
  }
  if (every) setTimeout(refresh, Number(every));
}

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLInputElement && !document.activeElement?.matches("input, textarea, select")) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});

refresh();
