"""Lists the published results (Zhang et al., Tables 2 to 4), and the recipe that stands for each row."""

# MRR and hits@1, 3 and 10, on WN18RR and then on FB15k-237. A row without a recipe is only quoted.
TABLE_2 = {
    "TransE": ("baselines/transe", ".226 - - .501 .294 - - .465"),
    "BoxE": (None, ".451 - - .541 .337 - - .538"),
    "DistMult": ("baselines/distmult", ".430 .390 .440 .490 .241 .155 .263 .419"),
    "ConvE": (None, ".430 .400 .440 .520 .325 .237 .356 .501"),
    "TuckER": (None, ".470 .443 .482 .526 .358 .266 .394 .544"),
    "RotE": ("baselines/rote", ".494 .446 .512 .585 .346 .251 .381 .538"),
    "ComplEx-N3": ("baselines/complex-n3", ".480 .435 .495 .572 .357 .264 .392 .547"),
    "RotatE": ("baselines/rotate", ".476 .428 .492 .571 .338 .241 .375 .533"),
    "QuatE": ("baselines/quate", ".488 .438 .508 .582 .366 .271 .401 .556"),
    "MuRP": ("baselines/murp", ".481 .440 .495 .566 .335 .243 .367 .518"),
    "RotH": ("baselines/roth", ".496 .449 .514 .586 .344 .246 .380 .535"),
    "SwisE": ("paper/{dataset}", ".526 .480 .549 .610 .521 .486 .530 .585"),
}

# MRR and hits@3 on WN18RR, of the product space and then of the switch space with K = 2.
SINGLE_3 = "D500", ".492 .514"
TABLE_3 = {
    "P100*5": (".483 .498", ".516 .539"),
    "D100*5": (".480 .506", ".509 .531"),
    "P100*3,D100*2": (".484 .498", ".500 .521"),
    "D100*4,E100": (".479 .497", ".526 .549"),
    "P100*4,E100": (".477 .498", ".517 .542"),
    "P100*2,D100*2,E100": (".479 .496", ".522 .546"),
}

# MAP, P@10 and R@10, on MovieLens 100K and then on 1M.
SINGLES_4 = {
    "BPRMF": ("baselines/bprmf", ".211 .254 .176 .120 .185 .078"),
    "E100 (CML)": ("baselines/cml", ".195 .233 .165 .138 .208 .092"),
    "P100 (HyperML)": ("baselines/hyperml", ".157 .194 .136 .113 .167 .075"),
    "D100": ("baselines/spherical-ml", ".161 .193 .137 .116 .170 .077"),
}
# Of the product space, and then of the switch space with K = 4.
TABLE_4 = {
    "E20*5": (".199 .240 .168 .150 .221 .100", ".218 .267 .188 .158 .236 .105"),
    "P20*5": (".169 .210 .146 .128 .189 .083", ".191 .233 .162 .142 .213 .094"),
    "D20*5": (".177 .212 .149 .131 .188 .085", ".194 .233 .162 .172 .253 .116"),
    "D20*3,P20*2": (".173 .209 .151 .133 .193 .085", ".203 .246 .174 .174 .252 .116"),
    "P20*2,D20*2,E20": (".176 .208 .149 .134 .192 .088", ".201 .245 .171 .172 .249 .114"),
}
