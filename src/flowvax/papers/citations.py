"""The papers that can be reproduced, by identifier."""

CITATIONS = {
    "aziz-2012": (
        "Aziz et al., 2012. Artificial Immune System Inspired Intrusion Detection System "
        "Using Genetic Algorithm."
    ),
    "assiri-2021": (
        "Assiri, 2021. Anomaly Classification Using Genetic Algorithm-Based Random "
        "Forest Model for Network Attack Detection."
    ),
    "alshahrani-2022": (
        "Alshahrani, Alghazzawi, Alotaibi and Rabie, 2022. Adversarial Attacks "
        "Against Supervised Machine Learning Based Network Intrusion Detection Systems."
    ),
    "yilmaz-2019": (
        "Yilmaz et al., 2019. Expansion of Cyber Attack Data From Unbalanced Datasets "
        "Using Generative Techniques."
    ),
}
