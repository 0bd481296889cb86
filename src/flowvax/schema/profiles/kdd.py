"""KDD Cup 1999 and NSL-KDD, which have the same 41 features."""

from flowvax.schema.column_factories import (
    make_bounded,
    make_count,
)
from flowvax.schema.labels import LabelVocabulary
from flowvax.schema.profile import Column, Profile

_ATTACK_TYPES_BY_FAMILY = {
    "dos": "back land neptune pod smurf teardrop apache2 mailbomb processtable udpstorm",
    "probe": "ipsweep nmap portsweep satan mscan saint",
    "r2l": "ftp_write guess_passwd imap multihop phf spy warezclient warezmaster named sendmail "
    "snmpgetattack snmpguess worm xlock xsnoop",
    "u2r": "buffer_overflow loadmodule perl rootkit httptunnel ps sqlattack xterm",
}
_FAMILIES = {family: tuple(types.split()) for family, types in _ATTACK_TYPES_BY_FAMILY.items()}


def _make_rate(name: str) -> Column:
    return Column(name, low=0, high=1)


_COLUMNS = (
    make_count("duration", "seconds", attacker_adds=True),
    Column("protocol_type", "category", unit="protocol name", aliases=("protocol",)),
    Column("service", "category"),
    Column("flag", "category", without_tcp="SF"),
    make_count("src_bytes", "payload bytes", attacker_adds=True),
    make_count("dst_bytes", "payload bytes"),
    make_bounded("land", 1),
    make_count("wrong_fragment"),
    make_count("urgent"),
    make_count("hot"),
    make_count("num_failed_logins"),
    make_bounded("logged_in", 1),
    make_count("num_compromised"),
    make_bounded("root_shell", 1),
    make_bounded("su_attempted", 2),
    make_count("num_root"),
    make_count("num_file_creations"),
    make_count("num_shells"),
    make_count("num_access_files"),
    make_count("num_outbound_cmds"),
    make_bounded("is_host_login", 1, aliases=("is_hot_login",)),
    make_bounded("is_guest_login", 1),
    make_bounded("count", 511),
    make_bounded("srv_count", 511),
    _make_rate("serror_rate"),
    _make_rate("srv_serror_rate"),
    _make_rate("rerror_rate"),
    _make_rate("srv_rerror_rate"),
    _make_rate("same_srv_rate"),
    _make_rate("diff_srv_rate"),
    _make_rate("srv_diff_host_rate"),
    make_bounded("dst_host_count", 255),
    make_bounded("dst_host_srv_count", 255),
    _make_rate("dst_host_same_srv_rate"),
    _make_rate("dst_host_diff_srv_rate"),
    _make_rate("dst_host_same_src_port_rate"),
    _make_rate("dst_host_srv_diff_host_rate"),
    _make_rate("dst_host_serror_rate"),
    _make_rate("dst_host_srv_serror_rate"),
    _make_rate("dst_host_rerror_rate"),
    _make_rate("dst_host_srv_rerror_rate"),
    Column(
        "label", "label", aliases=("class", "labels", "attack", "attack_type", "outcome", "xAttack")
    ),
    Column("difficulty", "ignored", aliases=("level", "difficulty_level")),
)


KDD_PROFILE = Profile(name="kdd", columns=_COLUMNS, labels=LabelVocabulary(families=_FAMILIES))
