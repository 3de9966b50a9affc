// Evaluates, in float64, the expression trees that export.py emits. It holds no derivative rule.
"use strict";

/** erfc by its continued fraction (Abramowitz and Stegun, 7.1.14), which converges quickly for x >= 2. */
function erfc(x) {
  if (x < 2) return 1 - erf(x);
  let fraction = x;
  for (let k = 200; k > 0; k--) fraction = x + k / 2 / fraction;
  return Math.exp(-x * x) / Math.sqrt(Math.PI) / fraction;
}

/** erf by its series of positive terms (7.1.6). */
function erf(x) {
  if (Math.abs(x) >= 2) return Math.sign(x) * (1 - erfc(Math.abs(x)));
  let sum = 0;
  for (let k = 0, term = x; k < 50; k++, term *= (2 * x * x) / (2 * k + 1)) sum += term;
  return (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum;
}

/** x! by Stirling's series (6.1.41), after raising x to 30 or more. */
function factorial(x) {
  if (x < -200) return NaN;
  if (x < 30) return factorial(x + 1) / (x + 1);
  const correction = 1 / (12 * x) - 1 / (360 * x ** 3) + 1 / (1260 * x ** 5);
  return Math.sqrt(2 * Math.PI * x) * Math.exp(x * Math.log(x) - x + correction);
}

const OPERATIONS = {
  add: (u, v) => u + v,
  subtract: (u, v) => u - v,
  multiply: (u, v) => u * v,
  divide: (u, v) => u / v,
  power: (u, v) => u ** v,
  negate: (u) => -u,
  sigmoid: (u) => 1 / (1 + Math.exp(-u)),
  softplus: (u) => Math.max(u, 0) + Math.log1p(Math.exp(-Math.abs(u))),
  logit: (u) => Math.log(u / (1 - u)),
  relu: (u) => Math.max(u, 0),
  cot: (u) => 1 / Math.tan(u),
  sec: (u) => 1 / Math.cos(u),
  csc: (u) => 1 / Math.sin(u),
  coth: (u) => 1 / Math.tanh(u),
  sech: (u) => 1 / Math.cosh(u),
  csch: (u) => 1 / Math.sinh(u),
  binomial: (u, v) => factorial(u) / factorial(v) / factorial(u - v),
  factorial,
  erf,
  erfc,
};

/** The value of a tree, or NaN where it has no real value. `values` is a Map from names to numbers. */
function evaluateTree(tree, values) {
  if (typeof tree === "string") return values.get(tree);
  if (!Array.isArray(tree)) return tree ?? NaN;
  const [name, ...operands] = tree;
  const operation = OPERATIONS[name] ?? Math[name.replace(/^arc/, "a")];
  const args = operands.map((operand) => evaluateTree(operand, values));
  // At a pole JavaScript gives Infinity, which a later operation could turn into a plausible number.
  const isPole = (name === "divide" && args[1] === 0) || (name === "log" && args[0] === 0);
  return isPole || args.some(Number.isNaN) ? NaN : operation(...args);
}

/** The forward and backward passes. The result has the keys of `collect_numbers` in export.py. */
function evaluateChain(chain, inputs) {
  const values = new Map(inputs);
  for (const [name, tree] of chain.definitions) values.set(name, evaluateTree(tree, values));
  const numbers = { [`gradient:${chain.output}`]: 1 };
  for (const [name, value] of values) numbers[`value:${name}`] = value;
  for (const { result, source, derivative, kinks } of chain.links) {
    const edge = `${source}:${result}`;
    const isOnKink = ([, first, second = 0]) => evaluateTree(first, values) === evaluateTree(second, values);
    numbers[`kink:${edge}`] = Number(kinks.some(isOnKink));
    numbers[`local:${edge}`] = Number.isNaN(values.get(result)) ? NaN : evaluateTree(derivative, values);
    numbers[`term:${edge}`] = numbers[`gradient:${result}`] * numbers[`local:${edge}`];
    numbers[`gradient:${source}`] = (numbers[`gradient:${source}`] ?? 0) + numbers[`term:${edge}`];
  }
  return numbers;
}

/** Five significant digits, as `typeset_number` in notation.py writes them. */
function formatNumber(value) {
  if (!Number.isFinite(value)) return "undefined";
  const [mantissa, exponent] = value.toExponential(4).split("e").map(Number);
  const superscript = String(exponent).replace(/./g, (digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit] ?? "⁻");
  const text = exponent < -4 || exponent > 4 ? `${mantissa}×10${superscript}` : String(Number(value.toPrecision(5)));
  return text.replace("-", "−");
}
