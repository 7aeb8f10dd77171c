// Filters each table of calls. The page is whole without it.
for (const section of document.querySelectorAll(".calls")) {
  const [text, failedOnly] = section.querySelectorAll("input");
  const rows = [...section.querySelectorAll("tbody tr")];
  const filter = () => {
    const wanted = text.value.trim().toLowerCase();
    for (const row of rows) {
      const matches = row.textContent.toLowerCase().includes(wanted);
      row.toggleAttribute("hidden", !matches || (failedOnly.checked && !row.matches(".failed")));
    }
    const shown = rows.filter((row) => !row.hasAttribute("hidden"));
    section.querySelector("output")?.replaceChildren(`${shown.length} of ${rows.length}`);
  };
  section.addEventListener("input", filter);
  section.querySelector(".filter")?.removeAttribute("hidden");
  filter();
}
