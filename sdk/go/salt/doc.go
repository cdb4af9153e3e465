// Virtual machines, containers, ESXi hosts and flavors, through Salt.
package salt
