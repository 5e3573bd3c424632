# pymol STRUCTURE THIS_FILE
show_as cartoon, polymer.protein and chain B
color 0xBBBBBB, polymer.protein and chain B
select domain_B_1, polymer.protein and chain B and resi 1-71
color 0x0072B2, domain_B_1
deselect
