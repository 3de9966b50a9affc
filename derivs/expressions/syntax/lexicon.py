"""Aliases of operators, functions and fonts in LaTeX, plain text and Unicode."""

import unicodedata


def _parse_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _parse_alias_table(text: str) -> dict[str, str]:
    """Read lines of the form `canonical spelling spelling ...`, which may also be parted by ` ; `."""
    rows = (row.split() for line in text.splitlines() for row in line.split(" ; "))
    return {spelling: row[0] for row in rows for spelling in row[1:]}


def _build_greek_table() -> dict[str, str]:
    names = _parse_word_set(
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
        "upsilon phi chi psi omega"
    )
    letters: dict[str, str] = {}
    for name in names:
        letter = unicodedata.lookup("GREEK SMALL LETTER " + name.replace("lambda", "lamda"))
        letters |= {name: letter, "var" + name: letter, name.title(): letter.upper()}
    return letters | {"varsigma": "ς", "varpi": "ϖ"}


GREEK = _build_greek_table()

# Marks are combining characters, so that a decorated symbol is just a longer name.
BOLD = "\u20d7"
ACCENTS = {
    **dict.fromkeys([r"\hat", r"\widehat"], "\u0302"),
    **dict.fromkeys([r"\tilde", r"\widetilde"], "\u0303"),
    **dict.fromkeys([r"\bar", r"\overline"], "\u0304"),
    r"\dot": "\u0307",
    r"\ddot": "\u0308",
    r"\check": "\u030c",
}
BOLD_FONTS = _parse_word_set(
    r"\mathbf \boldsymbol \bm \pmb \vec \bold \mathbfit \overrightarrow \symbf \boldmath"
)
SCRIPT_FONTS = _parse_word_set(r"\mathcal \mathscr \mathfrak")
FONT_SWITCHES = {
    r"\rm": r"\mathrm",
    r"\it": r"\mathit",
    r"\sf": r"\mathsf",
    r"\bf": r"\mathbf",
    r"\cal": r"\mathcal",
}
BLACKBOARD_FONTS = _parse_word_set(r"\mathbb \Bbb \mathbbm \mathds")
BLACKBOARD = {
    "R": "ℝ",
    "1": "𝟙",
    "I": "𝟙",
    "E": "𝔼",
    "N": "ℕ",
    "Z": "ℤ",
    "C": "ℂ",
    "S": "𝕊",
    "P": "P",
    "V": "𝕍",
}
UPRIGHT_FONTS = _parse_word_set(r"\mathrm \mathit \mathsf \mathtt \mathnormal \operatorname")
TEXT_FONTS = _parse_word_set(
    r"\text \textrm \textit \textbf \texttt \textsf \textsc \textup "
    r"\textnormal \mbox \hbox \intertext \shortintertext"
)

SIGNS = _parse_alias_table(r"""
    - − – ‐ ‑ — ; · \cdot \cdotp ⋅ ∙ • \bullet \centerdot @ ; × \times ; _ \_ ; * \* \ast ∗ \star
    / \div ÷ ∕ ⁄
    ⊙ \odot \circ ∘ .* ; ⊗ \otimes ; ⊘ \oslash ; ^ ** ; ' ′ ’ \prime ; ⊤ \top \intercal
    ± \pm \mp
    … \dots \ldots \cdots \vdots \ddots \hdots \dotsb \dotsc \dotsm ... ⋯ ⋮ ⋱ ; ∞ \infty
    ∂ \partial \part ; ∇ \nabla \triangledown \bigtriangledown ▽ ; ∑ \sum ; ∏ \prod
    ∫ \int \iint \iiint \intop ; √ \sqrt
    \frac \dfrac \tfrac \cfrac \nicefrac ; \binom \dbinom \tbinom ; \\ \cr \newline
    | \vert \lvert \rvert ; ∣ \mid ; ‖ \| \Vert \lVert \rVert ∥ \parallel
    ⟨ \langle \lang ; ⟩ \rangle \rang
    \{ \lbrace ; \} \rbrace ; [ \lbrack 【 ; ] \rbrack 】 ; , 、 ; . 。 ; : \colon
    ≠ \neq \ne != ; ≤ \leq \le \leqslant <= ; ≥ \geq \ge \geqslant >= ; < \lt ; > \gt ; ∈ \in ; = ==
    ≈ \approx \simeq \cong ; ∝ \propto ; ∼ \sim ; ≔ := \coloneqq \coloneq \triangleq \doteq ≜ ; ≡ \equiv
    ≕ =: \eqqcolon
    ← \leftarrow \gets \longleftarrow += -= ; → \to \rightarrow \mapsto \longrightarrow ; ≻ \succ \succeq
    ⇒ \Rightarrow \implies \Longrightarrow \iff \leadsto \rightsquigarrow
    ⇒ \Leftrightarrow \Longleftrightarrow \therefore ⟹ ⇔ ⟺ ∴ =>
    ∀ \forall \because ; \quad \qquad
""")
RELATIONS = _parse_word_set("= ≠ ≤ ≥ < > ∈ ≈ ∝ ∼ ≔ ≡ ≕ ← → ≻")
OPERATORS = _parse_word_set("∑ ∏ ∫ ∇ ∂")
STARTERS = OPERATORS | _parse_word_set(r"√ \frac \binom \lim … ∞")  # the signs with which a factor may start
PRODUCT_SIGNS = _parse_word_set("· × * ⊙ ⊗")

FUNCTIONS = _parse_alias_table("""
    log log ln ; exp exp ; sqrt sqrt ; abs abs ; sign sign sgn ; max max ; min min ; erf erf
    sin sin ; cos cos ; tan tan ; cot cot ; sec sec ; csc csc cosec ; erfc erfc
    sinh sinh ; cosh cosh ; tanh tanh ; coth coth ; sech sech ; csch csch
    arcsinh arcsinh arsinh asinh ; arccosh arccosh arcosh acosh ; arctanh arctanh artanh atanh
    arcsin arcsin asin ; arccos arccos acos ; arctan arctan atan ; logit logit
    sigmoid sigmoid Sigmoid sigm expit
    softplus softplus ; relu relu ReLU Relu RELU ; softmax softmax Softmax
    factorial factorial ; binomial binomial
    tr tr Tr trace Trace ; det det ; diag diag Diag ; adj adj
""")
# Functions as programs spell them, each as a formula in x; and the module that may stand before any function.
CODED_FUNCTIONS = {
    "log2": "log(x)/log(2)",
    "log10": "log(x)/log(10)",
    "log1p": "log(1+x)",
    "expm1": "exp(x)-1",
    "exp2": "2^x",
}
MODULE = r"(?:j?np|numpy|math|torch)\.(?=[a-z])"

# Runs of letters that are one name, though they are as short as a product of symbols.
SHORT_WORDS = _parse_word_set(
    "hat new old net out err obj avg MSE SSE RSS SSR NLL BCE KL ELBO arg Var Cov var cov Pr"
)
CONNECTIVES = _parse_word_set(
    "if iff and or for where with when so then else otherwise since because as thus hence let"
)

# Commands that only change the look: with no argument, and with one that is dropped too.
INVISIBLE = _parse_word_set(r"""
    \, \; \: \! \> ~ \displaystyle \textstyle
    \scriptstyle \limits \nolimits \nonumber \notag \scriptscriptstyle
    \nobreak \allowbreak \relax \protect \xspace \hfill
    \big \Big \bigg \Bigg \bigl \Bigl \biggl \Biggl \bigr \Bigr \biggr
    \Biggr \middle \space \enspace \thinspace
    \large \Large \LARGE \huge \small \footnotesize \scriptsize \tiny \normalsize \hline \pause \qed
    \substack \qedhere \eqalign \displaylines \underline
    \bigm \Bigm \biggm \negthinspace \medspace \thickspace
""")
DROPPED_WITH_ARGUMENT = _parse_word_set(
    r"\label \tag \color \hspace \vspace \phantom \vphantom \hphantom \eqref \ref \cref \footnote"
)

# Commands that only change the look of their argument.
WRAPPERS = _parse_word_set(
    r"\boxed \ensuremath \smash \mathop \mathord \mathbin \mathrel "
    r"\mathopen \mathclose \mathclap \cancel \lefteqn"
)
OPTIMA = _parse_alias_table("argmin argmin ; argmax argmax ; min min inf minimize ; max max sup maximize")
EXPECTATIONS = _parse_alias_table("E 𝔼 ; Var Var var 𝕍 ; Cov Cov cov")

MATRICES = _parse_word_set("matrix pmatrix bmatrix Bmatrix vmatrix smallmatrix array")
CASES = _parse_word_set("cases dcases rcases numcases")
