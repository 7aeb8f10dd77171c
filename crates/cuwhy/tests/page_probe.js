// Added to a page by the tests, to use it as a person would and write down what they would see.
// The page is in a frame of a phone's size, since a browser's window can't be made that small.
const all = (selector) => [...document.querySelectorAll(selector)].filter((element) => element.checkVisibility());
const texts = (selector) => all(selector).map((element) => element.innerText);
const box = (selector) => all(selector)[0]?.getBoundingClientRect();
const focusedFinding = () => document.activeElement.closest("article")?.id;

const press = (key, target = document.activeElement) => {
  target.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  return focusedFinding();
};

const filterCalls = (selector, change) => {
  const input = document.querySelector(selector);
  Object.assign(input ?? {}, change).dispatchEvent?.(new Event("input", { bubbles: true }));
  return all("#finding-1 .calls tbody tr").length;
};

const brightness = (colour) => {
  const [red, green, blue] = colour.match(/[\d.]+/g).map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
};

const background = (element) => {
  const colour = getComputedStyle(element).backgroundColor;
  return colour === "rgba(0, 0, 0, 0)" ? background(element.parentElement) : colour;
};

const contrast = (element) => {
  const ratio = brightness(getComputedStyle(element).color) / brightness(background(element));
  return Math.max(ratio, 1 / ratio);
};

const seen = {
  wasInjected: "injected" in window || all("img").length > 0,
  loads: performance.getEntriesByType("resource").length,
  isDark: brightness(background(document.body)) < 0.2,
  answerEnds: box(".answer")?.bottom,
  helpEnds: box(".help")?.bottom,
  pictureStarts: box("figure")?.top,
  headline: texts("h2")[0],
  help: texts(".help")[0],
  list: texts("nav a"),
  frames: texts(".frames > li > * > summary, .frames > li > .leaf"),
  closedTrail: texts(".trail").join(),
  closedVariables: texts(".frames .variable"),
  tabStops: all("#finding-1 :is(a, summary, [tabindex])")
    .filter((element) => element.tabIndex >= 0)
    .map((element) => element.className || element.localName),
  keys: ["n", "n", "p"].map((key) => press(key)),
};
all("[rel=next]")[0]?.click();
seen.afterNext = focusedFinding();
seen.whileTyping = press("n", document.querySelector("input") ?? document.body);

for (const summary of document.querySelectorAll("details:not([open]) > summary")) {
  summary.click();
}
Object.assign(seen, {
  width: document.documentElement.scrollWidth,
  openTrail: texts(".trail").join(),
  openVariables: texts(".frames .variable"),
  leastContrast: Math.min(...all("main :is(p, b, a, h2, span, code, small, li, td, figcaption)").map(contrast)),
  pictures: [".bar", ".cells", ".sides", ".life", ".squares", ".timeline", ".lanes", ".unset"].filter(box),
  spareThreads: all(".launch > :last-child .spare").length,
  text: document.querySelector("main").innerText,
  calls: [
    filterCalls("[type=search]", { value: "" }),
    filterCalls("[type=search]", { value: "4096" }),
    filterCalls("[type=search]", { value: "MEMCPY" }),
    filterCalls("[type=checkbox]", { checked: true }),
  ],
});
parent.document.body.append(`seen:${encodeURIComponent(JSON.stringify(seen))}:seen`);
