"""The paper's tables and figures, on any number of ranks: deepspeed launch/paper.py --out DIR"""

from dist_swsp.cli import paper

if __name__ == "__main__":
    paper()
