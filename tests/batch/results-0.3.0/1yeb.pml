# pymol STRUCTURE THIS_FILE
show_as cartoon, polymer.protein and chain A
color 0xBBBBBB, polymer.protein and chain A
select domain_A_1, polymer.protein and chain A and resi 1-103+\-5+\-4+\-3+\-2+\-1
color 0x0072B2, domain_A_1
deselect
