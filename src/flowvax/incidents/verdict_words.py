"""The words in which analysts and triage tools state a verdict."""

import re
from collections.abc import Collection

from flowvax.behavior.finding import KINDS
from flowvax.errors import InputError, quote_name
from flowvax.schema.labels import GENERIC_ATTACK_LABELS, ParsedLabel, normalize_label

# These patterns are matched against a verdict's lower-case letters and digits. The reasons after
# "positive" are the closing classifications of Microsoft Sentinel and Splunk.
_BENIGN = re.compile(
    r"benign|normal|harmless|clean|safe|ok|okay|legit|legitimate|expected|authori[sz]ed|known good"
    r"|(informational)? expected activity|security testing|fp|bp|btp|0|false|false alarm"
    r"|(not?|non) an? (attack|threat)|(not?|non) (attack|threat|malicious)"
    r"|false positive (incorrect (alert|analytic) logic|inaccurate data)?"
    r"|benign positive (suspicious but expected)?|benign true positive|true positive benign",
    re.VERBOSE,
)
_ATTACK = re.compile(
    r"tp|confirmed (attack|malicious)?|compromised|infected|threat"
    r"|true positive (suspicious activity|malicious)?|" + "|".join(GENERIC_ATTACK_LABELS),
    re.VERBOSE,
)
_UNDECIDED = re.compile(
    r"|unknown|undetermined|indeterminate|inconclusive|undecided|unsure|not sure|suspicious"
    r"|unreviewed|not reviewed|unlabell?ed|unclassified|none|not set|tbd|todo|pending|new|open"
    r"|in progress|investigating|under (review|investigation)|needs review|duplicated?",
    re.VERBOSE,
)
_FAMILY = re.compile(
    r"""
    (port|net|network|ssh|ftp|rdp|smb|telnet|dns|http|web|syn|udp|icmp|data|sql|password)?
    (scan|scanning|sweep|probe|recon|reconnaissance|d?dos|flood|flooding|brute force|guessing
    |spraying|bot|botnet|c2|cc|cnc|command and control|beaconing|exfil|exfiltration|tunnel
    |tunnell?ing|dga|malware|ransomware|trojan|worm|virus|backdoor|spyware|adware|rat|shell
    |miner|crypto mining|spam|phishing|exploits?|injection|xss|infiltration|lateral movement
    |(?<=web) attack)
    |trickbot|emotet|mirai|conficker|qakbot|dridex|zeus|cobalt strike|
    """
    + "|".join(kind.replace("_", "") for kind in KINDS),
    re.VERBOSE,
)
_EXPLICIT_FAMILY = re.compile(r"attack\s*:\s*(?P<family>.+)")


def parse_verdict(text: str | None, families: Collection[str] = ()) -> ParsedLabel:
    """Return the class of a verdict, and the family of an attack. No decision is "unknown".

    A family is a common name such as "scan", one of `families`, or anything after "attack:".

    >>> [parse_verdict(text).label_class for text in ("FalsePositive", "TBD", "True positive")]
    ['benign', 'unknown', 'attack']
    >>> parse_verdict("Port scan").family, parse_verdict("attack: Miuref").family
    ('port scan', 'miuref')

    Raises
    ------
    InputError
        If `text` is none of these, since a guess could train a model on the opposite label.
    """
    label = normalize_label(text)
    if match := _EXPLICIT_FAMILY.fullmatch(label):
        return ParsedLabel("attack", match["family"], match["family"])
    letters = re.sub(r"[\s_&()./:,-]", "", label)
    if _BENIGN.fullmatch(letters):
        return ParsedLabel("benign")
    if _UNDECIDED.fullmatch(letters):
        return ParsedLabel("unknown")
    if _ATTACK.fullmatch(letters):
        return ParsedLabel("attack", "attack", "attack")
    if label in families or _FAMILY.fullmatch(letters):
        return ParsedLabel("attack", label, label)
    raise InputError(
        f"the verdict {quote_name(text)} is unclear; write benign, attack or unknown, "
        "or attack:NAME to name a family"
    )
