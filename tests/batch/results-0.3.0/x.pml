# pymol STRUCTURE THIS_FILE
show_as cartoon, polymer.protein
color 0xBBBBBB, polymer.protein
select domain_1, polymer.protein and resi 1-109
color 0x0072B2, domain_1
deselect
