"""Keywords, in several languages, that state something about a symbol or a formula."""

import re
import unicodedata
from collections.abc import Iterator


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("\n", "").replace("    ", ""), re.IGNORECASE)


PROPERTIES = {
    "positive definite": _compile(r"positive[- ](semi[- ]?)?definite|\bs?psd\b|\bspd\b|正定|positiv definit"),
    "symmetric": _compile(r"(?<![a-])(symm?[eé]tr|simm?[eé]tr)|(?<!反)(对称|對稱|対称)|대칭|\bсимметр"),
    "orthogonal": _compile(r"ortho(gonal|normal)(?! to)|正交|直交|ортогонал"),
    "diagonal": _compile(r"diagonal (\w ?× ?\w )?matri|is diagonal|^\s*diagonal\s*$|对角(矩)?阵|対角行列"),
    "one-hot": _compile(r"one[- ]?hot|\b(1|one)-of-|\b(1|one) of \w (en)?cod|独热|獨熱|ワンホット|원-?핫"),
    "simplex": _compile(
        r"""(sums?|adds?|summing|adding)( up)? to (one|1|unity)|probability (vector|distribution)|simplex
        |和(为|是|等于)\s*(1|一)|概率分布|suman? (1|uno)|summe (1|eins)"""
    ),
    "±1": _compile(r"[-−]1 (or|and|或) \+?1|\+?1 (or|and|或) [-−]1|±1"),
    "binary": _compile(
        r"\b(0|zero) (or|oder|ou|o|или) (1|one)\b|\b1 or 0|binary|0\s*(或者?|か|または|또는)\s*1|0/1"
    ),
    "unit": _compile(r"unit (vector|length|norm)|单位向量|^\s*unit\s*$"),
    "positive": _compile(r"positive(?![- ](semi|def))|non-?negative|正数|正实数"),
    "real": _compile(r"\breal\b|\breell|\bréel|实数|實數|実数|실수"),
    "arbitrary": _compile(r"differentiable|arbitrary|\bany\b|\bsmooth\b|可导|可微|任意"),
}
# Nouns that give a property to the symbol that they name, and say nothing of any other.
NOUNS = {
    "positive definite": _compile(r"covariance|协方差"),
    "symmetric": _compile(r"hessian"),
    "special": _compile(
        r"""projection|idempotent|skew|anti-?symm|triangular|permutation|rotation|stochastic matri|cent[e]?red
        |normali[sz]ed|standardi[sz]ed|eigen|投影|幂等|反对称|三角|置换|旋转|特征向量"""
    ),
}
RANKS = {
    "matrix": _compile(r"matri(x|ces|z|ce|zen)\b|矩阵|矩陣|方阵|行列(?!式)|행렬|матриц"),
    "row": _compile(r"\brow[- ]vectors?|\ba row\b(?! of)|行向量|^\s*row\s*$"),
    "vector": _compile(r"ve[ck]t(or|eur)|vetor|\ba column\b(?! of)|向量|ベクトル|벡터|вектор|has \w entries"),
    "scalar": _compile(r"s[ck]alar|\b(number|integer)s?\b(?! of)|标量|スカラー|스칼라|скаляр"),
}
# Conventions of the whole document.
CONVENTIONS = {
    "einstein": _compile(r"einstein|summation convention|repeated ind\w+ (are|is) summed|爱因斯坦"),
    "denominator layout": _compile(
        r"""denominator[- ]layout|(same )?shape (of|as) (its|the) (variable|parameter)
        |(derivative|gradient)s?( \w+)? (has|have) the (same )?shape|(导数|梯度).{0,6}形状.{0,8}(相同|一致)
        |gradients are columns|分母布局|entry .{0,30} is the (partial )?derivative"""
    ),
    "numerator layout": _compile(r"numerator[- ]layout|gradients are rows|分子布局"),
    "true class": _compile(r"(true|correct|target|actual) (class|label|word)|真实类别|正确类别"),
    "mean": _compile(r"\bmeans?\b|average|均值|平均|평균|mittel|moyenne|media|средн"),
    "other base": _compile(r"base[- ](2|10|two|ten)\b|\bbits\b|为底|比特"),
    "imaginary": _compile(r"imaginary|complex (number|exponential|plane|valued)|fourier|虚数|复数|мним"),
    "expectation": _compile(r"expect(ed|ation)|variance|期望|方差|erwartung|espérance|ожидани"),
    "sigmoid": _compile(r"sigmoid|logisti|逻辑|シグモイド|시그모이드|сигмоид"),
}
# Before an equation, these make it a condition to be met rather than an identity.
CONDITION = _compile(
    r"""\b(if|iff|when|whenever|suppose|assum\w+|requir\w+|such that|s \. t|subject to|constrain\w*|satisf\w+
    |solv\w+|solution|set(ting)?|equat(e|ing)|vanish\w*|condition|eigen\w+ with
    |must|zero|wenn|falls|si|soit|lorsque|quand|cuando|если)\b
    |假设|如果|若|当|满足|约束|求解|解得|令|条件"""
)
# Beside a formula, these say that its = is meant loosely, or for a case that only the words describe.
HEDGE = _compile(
    r"""\b(drop|ignor|omit|neglect|absorb|discard)\w* [^.;]{0,30}(constant|factor|term)
    |up to an? (\w+ )?constant|approximat|for (small|large)\b|to (first|second|leading)[- ]order
    |for an? (positive|negative) (example|sample|class)
    |(忽略|省略|去掉|略去).{0,12}(常数|系数|项)|近似|对于?[正负]样本"""
)
# Near a derivative, these say that something is held fixed, or that only one path is followed.
FIXING = _compile(
    r"""fixed|constant|treat|\bh[oe]ld(ing)?\b|direct|explicit|immediate|frozen|detach|stop|ignor|truncat|alone
    |固定|常[数量]|直接|不变|截断"""
)
# After a gradient, these give it the shape of its variable.
SAME_SHAPE = _compile(r"^\s*((has|have) the (same )?shape|的形状[与和同])")
ONE_SAMPLE = _compile(
    r"(single|one|each|per)[- ](training |data )?(example|sample|point|pattern)|[单一每]个样本"
)
# Before a second formula for a name, these say that it equals the first, and those that it does not.
REWRITING = _compile(
    r"""expand|multipl\w+ out|substitut|plug|simplif|rewrit|be written|equivalent
    |(matrix|vector) (form|notation)|\b(hence|therefore|thus|that is|in other words)\b
    |(writ\w+|spel\w+) (it |this )?out|in terms of|term by term|unroll|collecting|factoring
    |(complet|open)ing the (square|bracket)|chain rule
    |展开|代入|化简|整理|写成|改写|等价|所以|因此|也就是|合并|配方|链式"""
)
CHANGING = _compile(
    r"""\b(add|divid|multiply(ing)? (it )?by|scal|negat|minimi|maximi|averag|instead|convenien|now|new
    |defin|let|regulari|penal|case|if|when|for\b|another|consider|take|example|next|second|alternativ|choos
    |some|variant|version|convention|the other)
    |有的|有时|另|再如|例|换|改为|定义|加上|加入|除以|乘以|正则|平均|方便|令|记|当|若"""
)
SOLVING = _compile(
    r"""(to|be|equals?|is) (zero|0)\b(?! or)|\bvanish|\bsolving\b|stationary|(等于|为)\s*(0|零)(?!\s*或)|解得
    |\bann?ul(e|a|ant|ando)\b|verschwinde|null ?setz|gleich null|a cero|нулю"""
)
CASES = _compile(
    r"\bcases?\b|diagonal|otherwise|\bsame\b|\bdiffer(s|ent)?\b|\bother\b|correct class|情况|对角|当"
)
# After a letter, these make it the number of samples or classes.
COUNTED = _compile(r"^\s*((\w+ )?(samples|examples|observations|points|pairs|classes)\b|个(训练)?(样本|类))")
COPULA = _compile(
    r"""^\W{0,3}(also |that |which )?((is|are|be|has|have|denotes?|represents?|as|an?|sums?|adds?)\b
    |(ist|sind|sei|est|sont|es|son)\b|—|[是为為只都均表取的之はが는은])"""
)
CLAUSE_END = _compile(r"[.。;；:：!?]\s|[.。;；]$|[。；]|\n\s*\n")
JOINER = _compile(r"^[\s,，、]*(and|und|et|y|и|和|与|及|と)?\s*(the \w+)?\s*$")
_KINDS = _compile(r"matri|label|target|vector|probabilit|矩阵|标签|向量|概率|行列|행렬|матриц")
_NEGATION = _compile(
    r"""(\b(not|none|neither|nor|never|nicht|pas|no|не|without|unless)\b|n't\b|不|未必|无需|没有)
    ((?! and | but )[^,.;，。]){0,24}$
    |(\bnon-? ?|非)$"""
)


def normalize_prose(prose: str) -> str:
    """Normalize full-width and non-breaking characters, drop emphasis and join the lines."""
    plain = unicodedata.normalize("NFKC", prose.replace("。", ". "))
    return re.sub(r"\s+", " ", re.sub(r"\n\s*\n", " ; ", re.sub(r"[*_~{}]|\\[a-z]+", " ", plain)))


def get_last_clause(prose: str) -> str:
    """Return the end of the prose, from the start of its last sentence."""
    return re.split(r"[.!?;] +(?=\w)", normalize_prose(prose))[-1][-100:]


def find_general_properties(prose: str) -> set[str]:
    """Return the properties given to a whole kind, as in "the labels are one-hot"."""
    sentences = filter(_KINDS.search, re.split(r"[.!?;]", prose))
    return {name for sentence in sentences for _, name in find_keywords(PROPERTIES, sentence)}


def find_keywords(
    table: dict[str, re.Pattern[str]], prose: str, denied: bool = False
) -> Iterator[tuple[int, str]]:
    """Yield the offset and name of each entry of `table` that the prose states or, with `denied`, negates."""
    for name, pattern in table.items():
        for match in pattern.finditer(prose):
            if denied == bool(_NEGATION.search(prose[max(0, match.start() - 40) : match.start()])):
                yield match.start(), name
