// Virtual machines, containers, their storage and networks, and ESXi hosts, through Salt.
package salt
