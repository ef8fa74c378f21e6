"""`python tools/library_trial.py [WORD]`: fuse a call of each of 150 library functions, and list its breaks.

None of the functions was written for fuseops. A result that differs from the plain one is an error.
"""

import collections
import sys
import warnings

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colors, mlab
from numpy import polynomial
from scipy import constants, integrate, optimize, signal, special, stats
from scipy.spatial import distance

import fuseops

rng = np.random.default_rng(0)
DATA = {"x": rng.normal(size=60), "y": rng.normal(size=60), "p": rng.random(60), "q": rng.random(60)}
DATA |= {"m": rng.random((20, 3)), "s": np.eye(3) + 0.1, "t": np.linspace(0, 1, 60)}
DATA |= {"series": pd.Series(DATA["x"]), "frame": pd.DataFrame(DATA["m"], columns=list("abc"))}
DATA |= {"array": xr.DataArray(DATA["m"], {"t": np.arange(20.0)}, ("t", "c"))}
MODULES = (np, polynomial, colors, mlab, constants, integrate, optimize, signal, special, stats, distance)
CALLS = {
    "numpy": """ediff1d(x) unwrap(x) diag(x) diagflat(x) vander(x,3) cov(m.T) corrcoef(x,y) fix(x) angle(x) i0(x)
        nancumsum(x) nancumprod(p) cumulative_sum(x) isreal(x) real_if_close(x) array_equiv(x,y) block([x,y]) r_[x,y]
        resize(x,70) insert(x,0,1.0) delete(x,0) choose(p>0.5,[x,y]) digitize(x,t) polyder(x) polyadd(x,y)
        linalg.cross(m,m) linalg.vector_norm(x) linalg.trace(s) vecdot(m,m)""",
    "polynomial": """polynomial.polyval(x,y[:4]) chebyshev.chebval(x,y[:4]) legendre.legval(x,y[:4])
        hermite.hermval(x,y[:4]) laguerre.lagval(x,y[:4]) polynomial.polyvander(x,3)""",
    "special": """expm1(x) log_ndtr(x) gamma(p) beta(p,q) betaln(p,q) entr(p) kl_div(p,q) huber(1,x) boxcox(p,0.5)
        exprel(x) cbrt(x) sinc(x) softplus(x) softmax(m,1) logsumexp(x,b=p) psi(p) j0(x) comb(5,p)
        multigammaln(p+2,2)""",
    "stats": """zscore(x) zmap(x,y) gzscore(p) gmean(p) hmean(p) pmean(p,2) skew(x) kurtosis(x) moment(x,3) sem(x)
        gstd(p) variation(p) entropy(p,q) circmean(x) pearsonr(x,y)[0] tmean(x) boxcox(p,0.5) yeojohnson(x,0.5)
        norm.cdf(x) lognorm.pdf(p,1) gamma.logpdf(p,2) beta.pdf(p,2,3) t.sf(x,4) poisson.logpmf(3,p) expon.ppf(p)
        vonmises.logpdf(x,2) multivariate_normal.pdf(m,cov=s)""",
    "distance": """euclidean(x,y) sqeuclidean(x,y) cityblock(x,y) chebyshev(x,y) minkowski(x,y,3) cosine(x,y)
        canberra(x,y) correlation(x,y) braycurtis(p,q) jensenshannon(p,q) hamming(x,y) seuclidean(x,y,p)
        mahalanobis(m[0],m[1],s) jaccard(x>0,y>0) dice(x>0,y>0) cdist(m,m) pdist(m)""",
    "signal": """sawtooth(x) square(x) chirp(t,1,1,5) gausspulse(t,5) detrend(x,type="constant") gauss_spline(x,3)
        convolve(x,y[:5]) lfilter([1],[1,-0.5],x)""",
    "integrate": "trapezoid(x,t) cumulative_trapezoid(x,t) simpson(x,t) romb(x[:33])",
    "optimize": "rosen(x) rosen_der(x) rosen_hess_prod(x,y) rosen_hess(x)",
    "constants": 'convert_temperature(x,"C","F") lambda2nu(p)',
    "colors": "rgb_to_hsv(m) hsv_to_rgb(m) LightSource().hillshade(m) Normalize(0,1)(p)",
    "mlab": "detrend_mean(x) detrend_linear(x) window_hanning(x)",
    "series": """clip(0,1) pct_change() cummax() std() skew() between(0,1) fillna(0) round(2) rank() corr(series**2)
        rolling(3).mean()""",
    "frame": "mean() sum(axis=1) abs() diff() where(frame>0.5,0) assign(d=frame.a*frame.b) div(frame.a,axis=0)",
    "array": """std("t") clip(0,0.5) where(array>0.5) fillna(0) cumsum("t") diff("t") isel(t=slice(5)) integrate("t")
        weighted(array).mean("t")""",
}
"""By the module or the object that has the function."""


def reasons(call):
    """Those of the call's breaks."""
    scope = {module.__name__.rpartition(".")[2]: module for module in MODULES}
    names = [name for name in DATA if name in compile(call, "<call>", "eval").co_names]
    function, args = eval(f"lambda {', '.join(names)}: {call}", scope), [DATA[name] for name in names]
    fused, want = fuseops.fuse(function), function(*args)
    for got in (fused(*args), fused(*args)):
        assert type(got) is type(want), call
        np.testing.assert_allclose(got, want, 1e-9, 1e-12, err_msg=call, strict=True)
    return list(dict.fromkeys(each.reason for each in fused.explain(*args).breaks))


def main():
    warnings.simplefilter("ignore", UserWarning)
    calls = [f"{owner}.{call}" for owner, text in CALLS.items() for call in text.split()]
    whole, tried = collections.Counter(), collections.Counter()
    for call in [call for call in calls if "".join(sys.argv[1:]) in call]:
        if found := reasons(call):
            print(f"{call}: {'; '.join(found)}", flush=True)
        owner = call.partition(".")[0]
        whole[owner], tried[owner] = whole[owner] + (not found), tried[owner] + 1
    print(", ".join(f"{owner} {whole[owner]}/{count}" for owner, count in tried.items()))
    print(f"{whole.total()} of {tried.total()} have no break.")


if __name__ == "__main__":
    main()
