"""The commands of `physics` and other common packages, in terms of what the parser knows.

They are always defined, since documents and MathJax often load a package in ways that cannot be seen. A
document's own definition takes precedence.
"""

PACKAGE_MACROS = r"""
\NewDocumentCommand\pdv{s o m g g}{\IfNoValueTF{#5}{\derivsFraction{\partial}{#2}{#3}{#4}}
    {\frac{\partial^2 #3}{\partial #4 \partial #5}}}
\NewDocumentCommand\dv{s o m g}{\derivsFraction{\mathrm{d}}{#2}{#3}{#4}}
\newcommand\derivsFraction[4]{\IfNoValueTF{#4}
    {\frac{#1\derivsOrder{#2}}{#1 #3\derivsOrder{#2}}}{\frac{#1\derivsOrder{#2} #3}{#1 #4\derivsOrder{#2}}}}
\newcommand\derivsOrder[1]{\IfValueT{#1}{^{#1}}}
\let\partialderivative\pdv \let\derivative\dv \let\odv\dv
\NewDocumentCommand\dd{g}{\mathrm{d}\IfValueT{#1}{#1}}
\NewDocumentCommand\qty{g}{\IfValueT{#1}{\{#1\}}}
\NewDocumentCommand\mqty{g d() d[]}{\begin{matrix}
    \IfValueT{#1}{#1}\IfValueT{#2}{#2}\IfValueT{#3}{#3}\end{matrix}}
\DeclarePairedDelimiter\abs{|}{|} \DeclarePairedDelimiter\norm{\|}{\|}
\DeclarePairedDelimiter\pqty{(}{)} \DeclarePairedDelimiter\bqty{[}{]}
\DeclarePairedDelimiter\expval{\langle}{\rangle} \let\ev\expval
\DeclarePairedDelimiter\eval{.}{|}
\NewDocumentCommand\ip{s m m}{\langle #2, #3 \rangle}
\NewDocumentCommand\vb{s m}{\mathbf{#2}} \let\va\vb
\NewDocumentCommand\vu{s m}{\hat{\mathbf{#2}}}
\newcommand\grad{\nabla} \newcommand\vdot{\cdot} \newcommand\dif{\mathrm{d}} \newcommand\T{\top}
\newcommand\qq[1]{\quad\text{#1}\quad} \newcommand\flatfrac[2]{\frac{#1}{#2}} \let\sfrac\flatfrac
\newcommand\qc{,\quad} \newcommand\E{\mathbb{E}} \newcommand\MoveEqLeft[1][]{}
\newcommand\splitfrac[2]{#1 #2} \newcommand\mathchoice[4]{#1} \newcommand\discretionary[3]{#3}
\newcommand\cancelto[2]{#2} \newcommand\colorbox[2]{#2} \newcommand\bbox[1][]{}
"""
