"""Check what a browser shows: the contrast and size of its text, and its width on a phone."""

FAULTS = """() => {
  const channels = (colour) => [...colour.match(/[\\d.]+/g).map(Number), 1].slice(0, 4);
  const ground = (node) => {
    if (!node) return [255, 255, 255];
    const [r, g, b, alpha] = channels(getComputedStyle(node).backgroundColor);
    return ground(node.parentElement).map((under, n) => alpha * [r, g, b][n] + (1 - alpha) * under);
  };
  const linear = (c) => (c <= 10.31 ? c / 3294.6 : ((c / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const hasText = (node) =>
    node.matches("input") || [...node.childNodes].some((c) => c.nodeType === 3 && c.data.trim());
  const faults = [];
  for (const node of document.querySelectorAll("body *")) {
    if (!hasText(node) || !node.checkVisibility()) continue;
    const style = getComputedStyle(node, node.matches(":placeholder-shown") ? "::placeholder" : "");
    const ratio = light(channels(style.color)) / light(ground(node));
    if (Math.max(ratio, 1 / ratio) < 4.5) faults.push(`faint: ${node.outerHTML.slice(0, 80)}`);
    if (parseFloat(style.fontSize) < 11) faults.push(`small: ${node.outerHTML.slice(0, 80)}`);
  }
  if (document.documentElement.scrollWidth > innerWidth) faults.push("it scrolls sideways");
  return faults;
}"""
PHONE = {"width": 390, "height": 844}


def faults_of(page):
    """Text under WCAG's contrast of 4.5:1 or under 11 px, and sideways scrolling."""
    return page.evaluate(FAULTS)
