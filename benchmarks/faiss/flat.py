"""Times single queries on FAISS's flat index, with one thread and with all: flat.py FOLDER DIMENSION TOP."""

import json
import sys
import time
from pathlib import Path

import faiss
import numpy as np


def main() -> None:
    folder, dimension, top = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    index = faiss.IndexFlatIP(dimension)
    index.add(np.fromfile(folder / "vectors", dtype="<f4").reshape(-1, dimension))
    queries = np.fromfile(folder / "queries", dtype="<f4").reshape(-1, 1, dimension)
    rounds = []
    for threads in (1, faiss.omp_get_max_threads()):
        faiss.omp_set_num_threads(threads)
        answers = []
        for query in queries:
            began = time.perf_counter_ns()
            _, found = index.search(query, top)
            answers.append((time.perf_counter_ns() - began, found[0].tolist()))
        rounds.append(answers)
    json.dump(rounds, sys.stdout)


if __name__ == "__main__":
    main()
