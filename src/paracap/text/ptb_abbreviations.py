"""The words that decide whether a full stop belongs to a token, found by trying words on Stanford's tokenizer."""

# These keep their full stop in any letter case.
TITLES = """
    adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept det dr drs elec ens ft gen gov
    govs hon insp invt jos lieut lt maj messrs mfg mlle mme mr mrs ms msgr mt mtg natl pfc ph pres prof profs pvt rep
    reps rev sen sens sfc sgt spc st ste supt supts treas vs wm
"""

# So do these, and they also shed one letter typed straight after the stop: "etc.A" is two tokens.
MAY_END_A_SENTENCE = """
    al ala apr ariz assn aug bancorp bhd bldg blvd bros calif co colo conn corp cos ct dak dec ed.d esq est etc ext feb
    fla fri ga inc ind intl jan jr jul jun kan kans ky ltd mar md mich minn mo mon mont neb nev nov oct okla penn ph.d
    plc ppte pptes ppty pptys pte ptes pty ptys rd rt sep sept seq sq sr sys tel tenn thu thurs tue tues univ va vt wed
    wis wisc wyo
"""

# Like those, but only with a capital, since most are also ordinary words.
STATES = "Ark Az Del Ill La Mass Miss Ore Pa Tex Wash"

BEFORE_A_NUMBER = "art ca fig figs no nos op pp prop"

ALL = (TITLES, MAY_END_A_SENTENCE, STATES, BEFORE_A_NUMBER)

# Before one of these, the stop in "plan B." ends a sentence and is not part of an initial.
SENTENCE_OPENERS = """
    A About According Additionally After An As At But Earlier He Her Here However If In It Last Many More Mr. Ms. Now
    Once One Other Our She Since So Some Such That The Their Then There These They This We What When While Yet You
"""
