"""The collective algorithms of MPICH and Open MPI, as sweeps.

Column n sets the n-th algorithm of every collective at once. A collective that has fewer is left to the
library's own choice there.
"""

from collections.abc import Callable, Mapping

#: Left out are `smp`, which needs several machines; `nb`, which only calls the nonblocking collective; `ccl`,
#: which is for GPUs; and the in-place alltoalls, which the adapter never makes.
_MPICH = {
    "allreduce": (
        "recursive_doubling recursive_multiplying reduce_scatter_allgather tree recexch ring "
        "k_reduce_scatter_allgather"
    ),
    "iallreduce": (
        "sched_recursive_doubling sched_naive sched_reduce_scatter_allgather tsp_tree "
        "tsp_recexch_single_buffer tsp_ring tsp_recexch_reduce_scatter_recexch_allgatherv "
        "tsp_recexch_multiple_buffer"
    ),
    "reduce": "binomial reduce_scatter_gather",
    "ireduce": "sched_binomial sched_reduce_scatter_gather tsp_tree tsp_ring",
    "reduce_scatter": "noncommutative pairwise recursive_doubling recursive_halving",
    "ireduce_scatter": (
        "sched_noncommutative sched_pairwise sched_recursive_doubling sched_recursive_halving tsp_recexch"
    ),
    "reduce_scatter_block": "noncommutative pairwise recursive_doubling recursive_halving",
    "ireduce_scatter_block": (
        "sched_noncommutative sched_pairwise sched_recursive_doubling sched_recursive_halving tsp_recexch"
    ),
    "allgather": "recursive_doubling brucks ring k_brucks recexch_doubling recexch_halving",
    "iallgather": (
        "sched_recursive_doubling sched_brucks sched_ring tsp_brucks tsp_recexch_doubling "
        "tsp_recexch_halving tsp_ring"
    ),
    "allgatherv": "recursive_doubling brucks ring",
    "iallgatherv": (
        "sched_recursive_doubling sched_brucks sched_ring tsp_brucks tsp_recexch_doubling "
        "tsp_recexch_halving tsp_ring"
    ),
    "alltoall": "brucks pairwise scattered k_brucks",
    "ialltoall": "sched_brucks sched_pairwise sched_permuted_sendrecv tsp_brucks tsp_scattered tsp_ring",
    "alltoallv": "scattered",
    "ialltoallv": "sched_blocked tsp_blocked tsp_scattered",
    "bcast": "binomial scatter_recursive_doubling_allgather scatter_ring_allgather tree pipelined_tree",
    "ibcast": (
        "sched_binomial sched_scatter_recursive_doubling_allgather sched_scatter_ring_allgather tsp_tree "
        "tsp_scatterv_recexch_allgatherv tsp_scatterv_ring_allgatherv tsp_ring"
    ),
    "gather": "binomial",
    "igather": "sched_binomial tsp_tree",
    "scatter": "binomial",
    "iscatter": "sched_binomial tsp_tree",
    "scan": "recursive_doubling",
    "iscan": "sched_recursive_doubling tsp_recursive_doubling",
    "exscan": "recursive_doubling",
    "iexscan": "sched_recursive_doubling",
    "barrier": "k_dissemination recexch",
    "ibarrier": "sched_recursive_doubling tsp_recexch tsp_k_dissemination",
}
FALLBACK = "MPIR_CVAR_COLLECTIVE_FALLBACK"
#: Otherwise the device's own collectives come first, and an algorithm that does not fit is quietly replaced.
_MPICH_FORCED = {"MPIR_CVAR_DEVICE_COLLECTIVES": "none", FALLBACK: "error"}

#: `tuned` has the blocking collectives, and `libnbc` the nonblocking ones. Left out are `two_proc`, which is
#: for two ranks and the default there, and allgatherv's `default`.
_OPEN_MPI = {
    "tuned_allreduce": "basic_linear nonoverlapping recursive_doubling ring segmented_ring rabenseifner",
    "libnbc_iallreduce": "ring binomial rabenseifner recursive_doubling",
    "tuned_reduce": "linear chain pipeline binary binomial in-order_binary rabenseifner",
    "libnbc_ireduce": "chain binomial rabenseifner",
    "tuned_reduce_scatter": "non-overlapping recursive_halving ring butterfly",
    "tuned_reduce_scatter_block": "basic_linear recursive_doubling recursive_halving butterfly",
    "tuned_allgather": "linear bruck recursive_doubling ring neighbor sparbit",
    "libnbc_iallgather": "linear recursive_doubling",
    "tuned_allgatherv": "bruck ring neighbor sparbit",
    "tuned_alltoall": "linear pairwise modified_bruck linear_sync",
    "tuned_alltoallv": "basic_linear pairwise",
    "tuned_bcast": (
        "basic_linear chain pipeline split_binary_tree binary_tree binomial knomial scatter_allgather "
        "scatter_allgather_ring"
    ),
    "libnbc_ibcast": "linear binomial chain knomial",
    "tuned_gather": "basic_linear binomial linear_sync",
    "tuned_scatter": "basic_linear binomial linear_nb",
    "tuned_scan": "linear recursive_doubling",
    "libnbc_iscan": "linear recursive_doubling",
    "tuned_exscan": "linear recursive_doubling",
    "libnbc_iexscan": "linear recursive_doubling",
    "tuned_barrier": "linear double_ring recursive_doubling bruck tree",
}
_OPEN_MPI_FORCED = {
    # No component may outrank `tuned`, which reads the algorithms only under dynamic rules.
    "OMPI_MCA_coll": "tuned,libnbc,basic,self",
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
    # With the default of one segment, `segmented_ring` is `ring`, and `pipeline` has nothing to overlap.
    **{
        f"OMPI_MCA_coll_tuned_{name}_algorithm_segmentsize": "8192"
        for name in ("allreduce", "bcast", "reduce")
    },
}


def _mpich_variable(collective: str) -> str:
    return f"MPIR_CVAR_{collective.upper()}_INTRA_ALGORITHM"


def _columns(
    algorithms: dict[str, str], variable: Callable[[str], str], forced: dict[str, str]
) -> dict[str, dict[str, str]]:
    columns: dict[str, dict[str, str]] = {}
    for collective, names in algorithms.items():
        for number, name in enumerate(names.split(), 1):
            columns.setdefault(f"set{number}", dict(forced))[variable(collective)] = name
    return columns


#: For each vendor: the variables of each column.
COLUMNS = {
    "mpich": _columns(_MPICH, _mpich_variable, _MPICH_FORCED),
    "openmpi": _columns(_OPEN_MPI, "OMPI_MCA_coll_{}_algorithm".format, _OPEN_MPI_FORCED),
}

#: MPICH's algorithms that need a power of two of ranks, or about an element for each rank: the suite's
#: collective, MPICH's, and the algorithm.
_RESTRICTED = (
    ("allreduce", "allreduce", "reduce_scatter_allgather"),
    ("allreduce", "iallreduce", "sched_reduce_scatter_allgather"),
    ("reduce", "reduce", "reduce_scatter_gather"),
    ("reduce", "ireduce", "sched_reduce_scatter_gather"),
    ("reduce_scatter", "reduce_scatter_block", "noncommutative"),
    ("reduce_scatter", "ireduce_scatter_block", "sched_noncommutative"),
    ("reduce_scatter", "ireduce_scatter", "sched_noncommutative"),
    ("allgather", "allgather", "recursive_doubling"),
    ("allgather", "allgatherv", "recursive_doubling"),
    ("allgather", "iallgather", "sched_recursive_doubling"),
    ("allgather", "iallgatherv", "sched_recursive_doubling"),
    ("broadcast", "ibcast", "sched_scatter_recursive_doubling_allgather"),
)


def restricted_collectives(environment: Mapping[str, str]) -> set[str]:
    """The collectives that MPICH, with these variables, is right to refuse for some sizes."""
    if environment.get(FALLBACK) != "error":
        return set()
    return {
        op for op, collective, name in _RESTRICTED if environment.get(_mpich_variable(collective)) == name
    }
