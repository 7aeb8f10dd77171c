// The page is whole without this. It filters the tables of calls, and moves between findings.

/** So that 4096 finds 4,096.
 * @param {string} text */
const plain = (text) => text.trim().toLowerCase().replaceAll(",", "");

for (const section of document.querySelectorAll(".calls")) {
  const [text, failedOnly] = section.querySelectorAll("input");
  const rows = [...section.querySelectorAll("tbody tr")];
  const filter = () => {
    for (const row of rows) {
      const matches = [...row.children].some((cell) => plain(cell.textContent).includes(plain(text.value)));
      row.toggleAttribute("hidden", !matches || (failedOnly.checked && !row.matches(".failed")));
    }
    const shown = rows.filter((row) => !row.hasAttribute("hidden"));
    section.querySelector("output")?.replaceChildren(`${shown.length} of ${rows.length}`);
  };
  section.addEventListener("input", filter);
  section.querySelector(".filter")?.removeAttribute("hidden");
  filter();
}

/** @param {Element | null | undefined} finding */
const goTo = (finding) => {
  finding?.scrollIntoView();
  finding?.querySelector("h2")?.focus({ preventScroll: true });
};

// A notebook shows the page in a frame, where following a link would load the notebook instead.
for (const link of document.querySelectorAll('a[href^="#finding-"]')) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    goTo(document.querySelector(link.getAttribute("href") ?? ""));
  });
}

document.addEventListener("keydown", (event) => {
  const step = new Map([
    ["n", 1],
    ["p", -1],
  ]).get(event.key);
  if (!step || event.ctrlKey || event.metaKey || event.altKey || event.target instanceof HTMLInputElement) {
    return;
  }
  const findings = [...document.querySelectorAll("article")];
  const isInSight = (/** @type {Element} */ finding) => {
    const { top, bottom } = finding.getBoundingClientRect();
    return bottom > 1 && top < window.innerHeight;
  };
  const focused = findings.findIndex((finding) => finding.contains(document.activeElement) && isInSight(finding));
  const current = focused >= 0 ? focused : findings.findIndex(isInSight);
  goTo(findings[current + step]);
});
