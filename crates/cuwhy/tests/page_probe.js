// Added to a page by the test, to use it as a person would and write down what they would see.
const visible = (selector) => [...document.querySelectorAll(selector)].filter((it) => it.checkVisibility()).length;
const use = (selector, change) => {
  const input = document.querySelector(selector);
  Object.assign(input, change).dispatchEvent(new Event("input", { bubbles: true }));
  return visible(".calls tbody tr");
};
// A browser's window has a least width, which a phone's is below.
document.documentElement.style.width = "320px";
const seen = {
  wasInjected: "injected" in window || visible("img") > 0,
  fits: [...document.querySelectorAll("figure, .source, .scroll, h2, p")].every(
    (it) => it.getBoundingClientRect().right <= 320,
  ),
  loads: performance.getEntriesByType("resource").length,
  background: getComputedStyle(document.body).backgroundColor,
  pictures: [".bar", ".cells", ".sides", ".life", ".squares"].map((it) => visible(it) > 0),
  calls: visible(".calls tbody tr"),
  copies: use("[type=search]", { value: "MEMCPY" }),
  failedCopies: use("[type=checkbox]", { checked: true }),
  variables: visible(".frames td"),
  text: document.querySelector("main").innerText,
};
document.querySelector(".frames summary").click();
seen.variablesWhenClosed = visible(".frames td");
document.body.replaceChildren(`seen:${encodeURIComponent(JSON.stringify(seen))}:seen`);
