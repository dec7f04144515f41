"""MicIRP's 33 microphones, divided by manufacturer before the device model was tuned.

The division looks at names alone. Manufacturers are taken by falling number of microphones, then
alphabetically, and each joins the smaller side; a tie goes to the held-out side.

``TUNING`` served to tune the model, and is the measured condition's training set. ``HELD_OUT`` is
for the final table only: whoever tunes on it spoils that table.
"""

TUNING_BY_MANUFACTURER = {
    "Reslo": ["IR_ResloCR600.wav", "IR_ResloURA.wav", "Reslo_RB_RedLabel.wav", "Reslo_SR1.wav"],
    "Altec": ["Altec_639.wav", "Altec_670B.wav"],
    "Bang & Olufsen": ["B&O_BM6.wav", "Beomic_1000.wav"],
    "STC": ["IR_STC4033_Pressure.wav", "IR_STC4035.wav"],
    "AKG": ["IR_AKGD12.wav"],
    "Astatic": ["IR_Astatic77.wav"],
    "Doremi": ["Doremi_.wav"],
    "Film Industries": ["FilmIndustries_M8.wav"],
    "GEC": ["GEC_bigdynamic.wav"],
    "Shure": ["Shure315_HPF.wav"],
}

HELD_OUT_BY_MANUFACTURER = {
    "RCA": ["RCA_44BX_2.wav", "RCA_77DX_1.wav", "RCA_KU3a_1.wav", "RCA_varacoustic_fig8.wav"],
    "Oktava": ["IR_OktavaMK18Silver.wav", "IR_OktavaML16.wav", "Oktava_ML19.wav"],
    "Melodium": ["IR_MelodiumRM6.wav", "Melodium_42B_1.wav"],
    "Toshiba": ["Toshiba_BK5.wav", "Toshiba_TypeK_HPF.wav"],
    "Amperite": ["Amperite_RA.wav"],
    "Beyer": ["Beyer_M360.wav"],
    "Electro-Voice": ["EV_RE20_Flat.wav"],
    "Foster": ["IR_FosterDynamicDF1.wav"],
    "Lomo": ["IR_Lomo52A5M.wav"],
    "Sony": ["Sony_C37Fet.wav"],
}

TUNING = [file for files in TUNING_BY_MANUFACTURER.values() for file in files]
HELD_OUT = [file for files in HELD_OUT_BY_MANUFACTURER.values() for file in files]
