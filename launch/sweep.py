"""Cost and quality as the spaces, K or the ranks grow: python launch/sweep.py spaces|k|ranks 2,4,8 --out DIR"""

from dist_swsp.cli import sweep

if __name__ == "__main__":
    sweep()
